from benchmarks.speed.parts.survey import left_out, read_steps


def test_the_speed_survey_accounts_for_every_command_and_route():
    steps = list(read_steps())
    assert left_out(steps) == set()
    fewer = [step for step in steps if "/metrics" not in step.text and "init" not in step.text]
    assert left_out(fewer) == {"GET /metrics", "stopline init"}
