import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax import InputError
from tests.readers.logs import assert_same, put, read

LONG = """model,item,key,n_options,choice
NA,007,A,4,A
NA,7,D,4,B
été,007,A,4,refused
été,7,D,4,D
"""
PROBS = "model,item,key,p_A,p_B,p_C\nm,1,A,0.5,0.25,0.25\nm,2,B,0.125,0.875,\n"
WIDE = "model,q1,q2,q3\nkey,A,D,B\nNA,A,,C\nm,?,D,B\n"


def table(folder, text, **options):
    return read(put(folder / "t.csv", text), **options)


def test_long_table(tmp_path):
    data = table(tmp_path, LONG)
    assert (data.models.tolist(), data.items.tolist()) == (["NA", "été"], ["007", "7"])
    assert (data.key.tolist(), data.choice.tolist()) == ([0, 3], [[0, 1], [-2, 3]])


@pytest.mark.parametrize(
    "saved",
    [
        LONG.replace(",", ";").encode("utf-8-sig"),
        LONG.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(LONG.encode()),
        LONG.replace("\n", "\r"),
        f"```csv\n{LONG}```\n",
        LONG + "Total,14,,16,\n",
        LONG + "\ufeff" + LONG.partition("\n")[0] + "\n\x1a",
        pytest.param(LONG.replace("refused", "Hmm. " * 30_000), id="a long reply"),
        LONG.replace(",", " , "),
        "Results, May,,,\nsep=,\n\n" + LONG.replace("\n", "\n,,,,\n"),
        LONG.replace(",A", ",a.").replace(",D", ",(D)").replace(",B", ",b"),
        LONG.replace(",A", ",1").replace(",D", ",4.0").replace(",B", ",2"),
        LONG.replace(",A", ",0").replace(",D", ",3").replace(",B", ",1"),
        LONG.replace("model,item,key,n_options,choice", "LLM,Question ID,Answer,numChoices,Pred"),
        LONG.replace("key,", "Correct,").replace("choice", "answer"),
    ],
)
def test_as_people_save_it(tmp_path, saved):
    assert_same(table(tmp_path, saved), table(tmp_path, LONG))


@pytest.mark.parametrize("text", [LONG, PROBS, WIDE])
def test_every_container(tmp_path, text):
    clean = table(tmp_path, text)
    frame = pd.read_csv(
        io.StringIO(text), keep_default_na=False, na_values=[""], dtype={"item": str}
    )
    frame.to_parquet(tmp_path / "a")
    frame.to_json(tmp_path / "b", orient="records", lines=True)
    frame.to_json(tmp_path / "c", orient="records", indent=1)
    frame.to_excel(tmp_path / "d.xlsx", startrow=2, startcol=1, index=False)
    for source in (frame, frame.set_index("model"), *(tmp_path / n for n in (*"abc", "d.xlsx"))):
        assert_same(read(source), clean, runs=False)


@pytest.mark.parametrize(
    "saved",
    [
        PROBS,
        PROBS.replace(",", ";").replace(".", ","),
        "model,item,key,P(A),P(B),P(C)\nm,1,A,50%,25%,25 %\nm,2,B,12.5%,87.5%,\n",
        "model,item,key,p1,p2,p3\nm,1,1,50,25,25\nm,2,2,12.5,87.5,\n",
        PROBS.replace("p_", ""),
        '{"model":"m","item":1,"key":"A","probs":[0.5,0.25,0.25]}\n'
        '{"model":"m","item":2,"key":"B","probs":{"A":0.125,"B":0.875}}',
    ],
)
def test_probabilities(tmp_path, saved):
    data = table(tmp_path, saved)
    assert (data.n_options.tolist(), data.key.tolist()) == ([3, 2], [0, 1])
    assert data.probs.tolist() == [[[0.5, 0.25, 0.25], [0.125, 0.875, 0]]]


def test_unreported_logprobs():
    rows = np.log([[0.6, np.nan, 0.2], [0.3, 0.6, 1], [np.nan] * 3])
    rows[1, 2] = -9999
    frame = pd.DataFrame(rows, columns=["logprob_A", "logprob_B", "logprob_C"])
    data = read(frame.assign(model="m", item=list("xyz"), key="A", n_options=3))
    np.testing.assert_allclose(data.probs[0, :2], [[0.75, 0, 0.25], [1 / 3, 2 / 3, 0]])
    assert data.unreported[0, :2].tolist() == [[False, True, False], [False, False, True]]
    np.testing.assert_allclose(data.letter_mass[0, :2], [0.8, 0.9])
    np.testing.assert_allclose(data.bound[0, :2], [0.2, 0.1], rtol=1e-6)
    assert data.choice.tolist() == [[0, 1, -1]]


def test_wide_both_ways(tmp_path):
    data = table(tmp_path, WIDE)
    assert (data.choice.tolist(), data.key.tolist()) == ([[0, -1, 2], [-2, 3, 1]], [0, 3, 1])
    assert data.n_options.tolist() == [4, 4, 4]
    assert_same(table(tmp_path, "item,NA,m,Answer\nq1,A,?,A\nq2,,D,D\nq3,C,B,B\n"), data)
    assert_same(table(tmp_path, ",q1,q2,q3,Total\nNA,A,,C,1\nm,?,D,B,2\nKey,A,D,B,\n"), data)
    keys = pd.DataFrame({"item": ["q3", "q2", "q1"], "key": list("BDA")})
    assert_same(table(tmp_path, WIDE.replace("key,A,D,B\n", ""), key_file=keys), data)


def test_right_or_wrong_only(tmp_path):
    data = table(tmp_path, "model,item,correct\na,x,TRUE\na,y,0\nb,x,\nb,y,1.0\n")
    assert (data.choice.tolist(), data.key.tolist()) == ([[0, 1], [-1, 0]], [0, 0])
    assert (data.n_options.tolist(), data.positional.tolist()) == ([2, 2], [False, False])
    assert_same(table(tmp_path, "model,x,y\na,1,0\nb,,1\n"), data)
    assert_same(table(tmp_path, ",a,b\nx,1,\ny,0,1\n", layout="item-rows"), data)
    keyed = table(tmp_path, "model,item,key,correct\na,x,C,1\na,y,A,0\n")
    assert (keyed.choice.tolist(), keyed.n_options.tolist()) == ([[2, -3]], [3, 3])


def test_columns_named_outright(tmp_path):
    text = "who,model,item,right one,guess\nm,x,1,A,B\n"
    data = table(tmp_path, text, columns={"model": "who", "key": "right one", "choice": "guess"})
    assert (data.models.tolist(), data.choice.tolist()) == (["m"], [[1]])
    with pytest.raises(InputError, match="no column 'gues'"):
        table(tmp_path, text, columns={"choice": "gues"})


def test_repeated_rows(tmp_path):
    text = "model,item,key,choice,n\nm,1,A,A,1\nm,1,A,B,2\nm,1,A,B,3\n"
    data = table(
        tmp_path, text.replace(",n\n", ",n_tokens\n").replace("3\n", "2\n"), expect="more than once"
    )
    assert data.n_samples.tolist() == [[3]]
    assert_same(table(tmp_path, text.replace(",n\n", ",epoch\n")), data)


def test_a_stray_letter_does_not_add_options(tmp_path):
    data = table(tmp_path, WIDE.replace("?", "X"), expect="far past every key")
    assert (data.n_options.max(), data.choice[1, 0]) == (4, -2)


def test_one_file_per_llm_beside_results(tmp_path, capsys):
    put(tmp_path / "a.csv", "item,key,choice\n1,A,A\n2,B,D\n")
    put(tmp_path / "b.csv", "item,key,choice\n2,B,B\n")
    put(tmp_path / "leaderboard.csv", "model,rank,theta\na,1,0.5\n")
    put(
        tmp_path / "items.csv",
        "item,benchmark,key,n_llms,difficulty\n1,all,A,2,0.3\n2,all,B,1,-1.2\n",
    )
    data = read(tmp_path)
    assert (data.models.tolist(), data.choice.tolist()) == (["a", "b"], [[0, 3], [-1, 1]])
    assert "items.csv" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,item,key,choice\nm,1,1,2\nm,2,3,3\n", "line 2: .*from 0 or from 1"),
        ("model,item,key,choice\nm,1,1,2\nm,2,4,3\n", "from 0 or from 1"),
        ("model,item,key,choice,n_options\nm,1,0,2,4\nm,2,4,3,4\n", "line 2: .*from 0 or from 1"),
        ("model,item,key,choice\na,1,A,A\n\nb,1,B,A\n", "line 4: .*key 'B' here and 'A' above"),
        ("model,item,key,choice,n_options\nm,1,E,A,4\n", "line 2: the key 'E'"),
        ("model,item,key,choice\nm,1,A,A\nm,2,B", "line 3: this row has 3 cells"),
        ('model,item,key,choice\nm,1,A,A\nm,2,B,"A', "line 3: this row is cut short"),
        ("model,item,key,choice\n,1,A,A\n", "line 2: the LLM has no name"),
        ("model,item,choice\nm,1,A\n", "line 2: item '1' has no key"),
        ("model,item,correct\nm,1,0.5\n", "--tasks all"),
        ("model,item,correct\nm,1,1\nm,2,150\n", "line 3: '150' is neither right nor wrong"),
        ("model,item,key,xyz\nm,1,A,A\n", "`--column choice=xyz`"),
        ("model,item,key,key,choice\nm,1,A,B,A\n", "two columns are named 'key'"),
        ("model,item,key,p_A,p_B\nm,1,A,-0.1,-2\n", "line 2: column 'p_A' is negative"),
        ("model,item,key,p_A,p_C\nm,1,A,0.1,0.9\n", "ROLE=NAME"),
        ("model,item,key,p_A,p_B\nm,1,A,half,0.5\n", "line 2: 'half'"),
        ("model,item,key,p_A,p_B,p_C\nm,1,A,0.5,,0.5\n", "'p_B' is empty"),
        ("model;item;key;logprob_A;logprob_B\nm;1;A;-0.1;-9,999\n", "commas and points"),
        (",x,y\na,1,1\nb,0,1\n", "`--layout llm-rows.*`--layout item-rows"),
        ("model,x,y\nkey,0,1\na,1,1\n", "choice=a.*correct=a"),
        ("model,x,y,z\na,A,B,C\n", "--key-file"),
        ("model,x,x,y\nkey,A,B,A\na,A,A,B\n", "two columns are named 'x'"),
        ("model,item,key,choice\n", "no rows"),
        ("model,item,key,choice\nm\0,1,A,A\n", "Save text as UTF-8"),
        ("model,item,key,p_A,p_B\nm,1,A,0.5,\n", "line 2: .*one option only"),
    ],
)
def test_ambiguity_and_damage_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        table(tmp_path, text)


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["long", "llm-rows", "item-rows"]),
    st.sampled_from([str, str.lower, "({})".format]),
)
def test_any_matrix_comes_back(tmp_path_factory, seed, separator, encoding, layout, style):
    rng = np.random.default_rng(seed)
    choice, key = rng.integers(-2, 5, (3, 6)), rng.integers(0, 5, 6)
    choice[0] = np.abs(choice[0])
    choice[:, 0] = np.abs(choice[:, 0])
    names = np.array([*map(style, "ABCDE"), "no idea", None])
    frame = pd.DataFrame(names[choice], ["a,1", "b;2", 'c"3'], [f"0{i}" for i in range(6)])
    keys = pd.Series(names[key], frame.columns)
    if layout == "long":
        frame = frame.stack().dropna().rename("choice").rename_axis(["model", "item"]).to_frame()
        frame["key"] = keys[frame.index.get_level_values("item")].to_numpy()
    else:
        frame.loc["key"] = keys
        frame = frame.T if layout == "item-rows" else frame
    text = frame.to_csv(sep=separator).encode(encoding)
    data = table(tmp_path_factory.mktemp("any"), text, n_options=5, quiet=True)
    assert (data.choice.tolist(), data.key.tolist()) == (choice.tolist(), key.tolist())


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("GPT,law,007", "'gpt' and 'GPT'"),
        ("b,Law.,007", "'law' and 'Law.'"),
        ("b,law,7", "'007' and '7'"),
    ],
)
def test_slips_in_names_are_pointed_out(tmp_path, last, message):
    first = "gpt,law,1" if "GPT" in last else "gpt,law,007"
    data = table(tmp_path, f"model,benchmark,item,correct\n{first},1\n{last},0\n", expect=message)
    assert (data.n_llms, data.n_items) == (2, 2)


def test_columns_that_are_not_answers(tmp_path):
    described = "model,size,q1,q2,q3,notes\nkey,,A,D,B,ok\nNA,7.5,A,,C,\nm,70B,?,D,B,rerun\n"
    assert_same(table(tmp_path, described), table(tmp_path, WIDE))
    scored = "model,question,key,choice,score\nm,q1,A,B,0.83\n"
    assert table(tmp_path, scored).items.tolist() == ["q1"]


def test_a_choice_that_is_not_the_top_option_is_reported(tmp_path):
    text = "model,item,key,choice,p_A,p_B\nm,1,A,B,0.9,0.1\n"
    assert table(tmp_path, text, expect="not the most probable").choice.tolist() == [[0]]


def test_scores_that_are_not_probabilities_are_pointed_out(tmp_path):
    header = "model,item,key,p_A,p_B\n"
    assert table(tmp_path, header + "m,1,A,75,25\nm,2,A,50,50\n").probs[0, 0, 0] == 0.75
    table(tmp_path, header + "m,1,A,7.5,2.5\nm,2,A,1,3\n", expect="t.csv, line 2")


def test_py_irt_lines(tmp_path):
    text = '{"subject_id": "a", "responses": {"x": 1, "y": 0}}\n'
    data = read(put(tmp_path / "t.jsonlines", text + '{"subject_id": "b", "responses": {"y": 1}}'))
    assert (data.models.tolist(), data.items.tolist()) == (["a", "b"], ["x", "y"])
    assert data.choice.tolist() == [[0, 1], [-1, 0]]


@pytest.mark.parametrize("cell", ["['x' 'y' 'z']", "{'text': ['x', 'y', 'z'], 'label': [1, 2, 3]}"])
def test_options_as_python_prints_them(tmp_path, cell):
    data = table(tmp_path, f'model,item,options,key,choice\nm,1,"{cell}",A,z\n')
    assert (data.n_options[0], data.choice[0, 0]) == (3, 2)


def test_numbers_that_are_the_options_text(tmp_path):
    text = "model,item,A,B,C,key,choice\nm,1,2,1,0,C,0\nm,2,5,2,7,B,2\nm,3,red,tan,ash,A,tan\n"
    assert table(tmp_path, text).choice.tolist() == [[2, 1, 1]]


def test_marks_beside_letters_are_not_llms(tmp_path):
    rows = ("A,A,1", "C,B,0", "B,B,1") * 4
    text = "id,gold,a,a_correct\n" + "".join(f"{n},{row}\n" for n, row in enumerate(rows))
    assert table(tmp_path, text).choice.tolist() == [[0, 1, 1] * 4]
    text = ",x,y,z\ncorrect,A,C,B\na,A,B,B\nhits,1,0,1\n"
    assert table(tmp_path, text).choice.tolist() == [[0, 1, 1]]


def test_checkpoints_shots_and_unused_columns(tmp_path, capsys):
    text = "model,checkpoint,shots,item,key,choice,cost\nm,100,0,1,A,A,3\nm,200,5,1,A,B,3\n"
    data = table(tmp_path, text, expect="Runs differ in shots")
    assert (data.models.tolist(), data.choice.tolist()) == (["m@100", "m@200"], [[0], [1]])
    assert "Columns not used: 'cost'" in capsys.readouterr().err


def test_lists_in_cells_and_logits(tmp_path):
    listed = table(tmp_path, 'model,item,key,probs\nm,1,A,"[0.75, 0.25]"\n')
    logits = table(tmp_path, f"model,item,key,logit_A,logit_B\nm,1,A,{np.log(3) - 9},-9\n")
    np.testing.assert_allclose([listed.probs, logits.probs], [[[[0.75, 0.25]]]] * 2, 1e-6)


def test_folders_that_could_be_llms_or_benchmarks(tmp_path):
    for name in ("a/x", "a/y", "b/x", "b/y"):
        put(tmp_path / f"{name}.csv", "id,correct\n0,1\n1,0\n")
    with pytest.raises(InputError, match="LLMs or for benchmarks"):
        read(tmp_path)
