import json
import subprocess
import sys


def goldgate(*arguments, **options):
    """Run the real program, as a user would."""
    command = [sys.executable, "-m", "goldgate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def goldgate_json(*arguments, code=0, **options):
    result = goldgate(*arguments, "-o", "json", **options)
    assert result.returncode == code, result.stdout + result.stderr
    return json.loads(result.stdout)
