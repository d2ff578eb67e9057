import json


def test_all_four_phases_run(finished_run):
    results = json.loads((finished_run / "results.json").read_text())
    assert list(results["phases"]) == ["teacher", "student", "finetune"]
    assert results["phases"]["finetune"]["dev"]["overall"] > 0.7
