# Copy to .github/workflows/gate.yaml, and action/ to .github/actions/goldgate/.
name: gate

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ${{ vars.GOLDGATE_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.base_ref }}
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          path: proposed
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Only the rollout comes from the pull request, so it cannot bring an easier test.
      - env:
          PACKAGE: ${{ vars.GOLDGATE_PACKAGE }}
        run: |
          pip install "${PACKAGE:?set the repository variable GOLDGATE_PACKAGE}"
          cp proposed/support-gate/rollout.yaml support-gate/rollout.yaml
      - uses: ./.github/actions/goldgate
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        with:
          arguments: |
            --filename=support-gate
            --policy=support-gate/policy.yaml
            --baseline-file=support-gate/baseline.json
