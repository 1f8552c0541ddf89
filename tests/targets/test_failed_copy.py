from goldgate.targets.copies import state_of


def test_a_copy_that_ends_leaves_the_error_in_its_log():
    log = 'loading\nerror while handling argument "--threads": stoi\n\nusage:\n-t, --threads N\n'
    ended = {"terminated": {"exitCode": 1, "message": log}}
    pod = {
        "metadata": {"creationTimestamp": "2030-01-07T00:00:00Z"},
        "status": {"containerStatuses": [{"name": "server", "state": ended}]},
    }

    assert state_of(pod).failure.endswith('saying: error while handling argument "--threads": stoi')
