"""JSON that is not a flat list of records."""

import json

import pytest

from nrmjax import InputError
from tests.readers.logs import lines, put, read
from tests.readers.tables.homemade import (
    CHOICE,
    ITEMS,
    KEY,
    LETTERS,
    RIGHT,
    as_advised,
    assert_fleet,
    letters,
    long,
)

FRAME = long(gold=LETTERS[KEY], pred=letters)
ROWS = FRAME.to_dict("records")
EACH = {llm: rows.drop(columns="model").to_dict("records") for llm, rows in FRAME.groupby("model")}


def by_id(rows):
    return {row["id"]: {"gold": row["gold"], "pred": row["pred"]} for row in rows}


@pytest.mark.parametrize(
    "content",
    [
        {
            "id": "run-7",
            "accuracy": 0.667,
            "shots_used": [{"input": "x", "target": "A"}],
            "log": ROWS,
        },
        {"meta": {"seed": 1}, "data": {"answers": ROWS}},
        {"results": ROWS},
        lines({"model": llm, "score": 0.5, "answers": rows} for llm, rows in EACH.items()),
        lines(
            {
                "id": a["id"],
                "gold": a["gold"],
                "by": [{"model": r["model"], "pred": r["pred"]} for r in (a, b)],
            }
            for a, b in zip(ROWS[:12], ROWS[12:], strict=True)
        ),
        FRAME.to_json(),
        FRAME.to_json(orient="split"),
        FRAME.to_json(orient="index"),
        FRAME.to_json(orient="table"),
        FRAME.to_dict("list"),
    ],
    ids=range(10),
)
def test_records_are_found(tmp_path, content):
    assert_fleet(read(put(tmp_path / "t.json", content)))


@pytest.mark.parametrize("shape", [list, by_id])
def test_a_file_for_each_llm(tmp_path, shape):
    for n, (llm, rows) in enumerate(EACH.items()):
        put(tmp_path / "a" / f"{n}.json", {"model_name": llm, "results": shape(rows)})
        put(tmp_path / "b" / f"{n}.json", {"args": {"name": llm}, "out": shape(rows)})
        put(tmp_path / "c" / f"{llm}.json", shape(rows))
    assert_fleet(read(tmp_path / "a"))
    assert_fleet(read(tmp_path / "b", columns={"model": "args.name"}))
    assert_fleet(read(tmp_path / "c"))


@pytest.mark.parametrize("shape", [list, by_id])
def test_records_under_several_keys(tmp_path, shape):
    path = put(tmp_path / "t.json", {"runs": {llm: shape(rows) for llm, rows in EACH.items()}})
    assert_fleet(as_advised(path))
    with pytest.raises(InputError, match=r"no records under 'run'; it has 'runs"):
        read(path, records="run")


def test_answers_by_id(tmp_path):
    keys = put(tmp_path / "key.json", dict(zip(ITEMS.id, LETTERS[KEY].tolist(), strict=True)))
    answers = {
        llm: dict(zip(ITEMS.id, letters(c).tolist(), strict=True)) for llm, c in CHOICE.items()
    }
    for llm, given in answers.items():
        put(tmp_path / "in" / f"{llm}.json", given)
    assert_fleet(read(tmp_path / "in", key_file=keys))
    assert_fleet(read(put(tmp_path / "t.json", answers), key_file=keys, records="{model}.{item}"))


def test_nested_fields_in_every_container(tmp_path):
    frame = FRAME.assign(pred=[{"all": [k, "A"]} for k in FRAME.pred], meta=[{"a.b": "law"}] * 24)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    put(tmp_path / "t.json", json.loads(frame.to_json(orient="records")))
    for source in (frame, *tmp_path.iterdir()):
        data = read(source, columns={"choice": "pred.all[0]", "benchmark": "meta.a.b"})
        assert_fleet(data)
        assert set(data.benchmark) == {"law"}


def test_each_llm_within_an_items_record(tmp_path):
    rows = (
        {"id": a["id"], "gold": a["gold"], "by": {"ash": a, "elm.2": b}}
        for a, b in zip(*EACH.values(), strict=True)
    )
    assert_fleet(as_advised(put(tmp_path / "t.jsonl", lines(rows))), ["ash", "elm.2"])


def test_an_answer_within_an_item_does_not_hide_its_key(tmp_path):
    items = [
        {"id": own[0]["id"], "answer": own[0]["gold"]}
        | {
            "responses": [
                {"model": m, "answer": r["pred"]} for m, r in zip(CHOICE, own, strict=True)
            ]
        }
        for own in zip(*EACH.values(), strict=True)
    ]
    assert_fleet(read(put(tmp_path / "t.json", items)))


def test_records_sorted_into_right_and_wrong_are_one_test(tmp_path):
    for llm in CHOICE:
        groups = {"correct": [], "incorrect": []}
        for row in EACH[llm]:
            groups["correct" if row["pred"] == row["gold"] else "incorrect"].append(row)
        put(tmp_path / f"{llm}.json", groups)
    data = read(tmp_path)
    assert data.correct.mean(1).tolist() == RIGHT.mean(1).tolist()
    assert data.n_items == len(KEY)


def test_a_first_or_last_line_may_describe_the_others(tmp_path):
    def written(accuracy):
        rows = [{"model": "ash"}, *EACH["ash"], {"accuracy": accuracy}]
        return put(tmp_path / "t.jsonl", lines(rows))

    assert_fleet(read(written(RIGHT[0].mean())), ["ash"])
    with pytest.raises(InputError, match="stated total"):
        read(written(0.25))


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_ids_past_64_bits_stay_apart(tmp_path, name):
    rows = [row | {"id": 2**70 + n} for n, row in enumerate(EACH["ash"])]
    data = read(put(tmp_path / name, lines(rows) if name.endswith("l") else rows))
    assert data.items.tolist() == [str(2**70 + n) for n in range(len(KEY))]
