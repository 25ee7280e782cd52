from loadtests.soak.run import leaks


def test_a_replica_that_keeps_growing_leaks():
    readings = [[150, 150 + minute / 2] for minute in range(20)]
    assert leaks(readings, 20) == [(157.5, 158, 158.5, 159, 159.5)]


def test_a_standby_that_grows_to_a_leaders_size_does_not():
    readings = [[None, 150]] + [[160, 150]] * 16 + [[160, 158]] * 3
    assert leaks(readings, 20) == []
