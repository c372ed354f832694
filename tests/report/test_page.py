import dataclasses
import json
import re
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax.data.responses import MISSING, WRONG
from nrmjax.files.writing import unguard

SAVE_ITEMS = "#item-table button >> text=Save as CSV"


def names(page, table):
    return page.locator(f"#{table} td.name button").all_text_contents()


def test_leaderboard_and_ties_are_the_fits(show, odd_page, odd_fit):
    page, board = show(odd_page), odd_fit.leaderboard()
    assert names(page, "llm-table") == board["model"].tolist()
    shown = page.locator("#llm-table td:nth-child(5)").all_text_contents()
    np.testing.assert_allclose(
        [float(x.replace("−", "-")) for x in shown], board["theta"], atol=0.006
    )
    chosen = board["model"][6]
    page.locator("#llm-table tbody tr").nth(6).click()
    assert page.text_content("#profile h3") == chosen
    pairs = {b: nrmjax.compare(odd_fit, chosen, b).iloc[0] for b in board["model"].drop(6)}
    tied = [name for name, row in pairs.items() if row["low"] <= 0 <= row["high"]]
    assert tied and page.locator("tr.tied .name button").all_text_contents() == tied
    assert page.locator(".tie:visible").count() == len(tied)  # said in words, not by colour alone


def test_odd_text_stays_text(show, odd_page, odd):
    page = show(odd_page)
    page.fill("#item-search", "question 300:")
    assert page.text_content("#item .question") == f"SECRET question 300: {odd[0]}"
    assert all(text in page.text_content("#item .options") for text in odd[:4])
    assert page.evaluate("[window.ran ?? 0, document.images.length, document.scripts.length]") == [
        0,
        0,
        2,
    ]


def test_sorting_search_and_filters(show, odd_page, odd_fit):
    page, table = show(odd_page), nrmjax.audit(odd_fit)
    assert names(page, "item-table") == table["item"][:12].tolist()
    assert page.locator("#item-table .from").all_text_contents() == table["benchmark"][:12].tolist()
    page.click("#item-table >> text=Next")
    assert names(page, "item-table") == table["item"][12:24].tolist()
    for ascending in (True, False):
        page.click("#item-table th >> text=Right")
        expected = table.sort_values("accuracy", ascending=ascending, kind="stable")
        assert names(page, "item-table") == expected["item"][:12].tolist()

    assert "saturated" not in page.inner_text("#items")
    page.click("text=Show lesser flags")
    page.click("#item-flags >> text=saturated")
    for rows in (table, table[table["benchmark"] == "[/bold]"]):
        count = rows["flags"].str.contains("saturated").sum()
        assert page.inner_text("#item-table [role=status]").endswith(f"of {count}")
        assert page.inner_text("#item-flags [aria-pressed=true]") == f"saturated {count}"
        page.select_option("#item-benchmark", "[/bold]")
    page.fill("#item-search", "no such thing")
    assert page.inner_text("#item-table [role=status]") == "Nothing matches"


def test_a_search_selects_its_result_and_an_exact_name_first(show, choice_fit):
    page = show(choice_fit[1])
    for name in ("llm-1", "llm-12", "llm-3"):
        page.fill("#llm-search", name.upper())
        assert names(page, "llm-table")[0] == page.text_content("#profile h3") == name
    page.fill("#llm-search", "")
    assert page.text_content("#llm-table .chosen button") == "llm-3"
    page.fill("#item-search", "item-1")
    assert names(page, "item-table")[0] == page.text_content("#item h3") == "item-1"


def test_a_search_without_a_match_selects_nothing(show, choice_fit):
    page = show(choice_fit[1])
    page.locator("#llm-search").press_sequentially("llm-15")
    assert page.inner_text("#profile") == "No LLM matches, so none is selected."
    assert page.url.endswith("#leaderboard?find=llm-15")


def test_flagged_items_come_first_and_say_how_many_chose_what(show, save, choice_fit):
    data = choice_fit[1].responses
    question = [f"question {i % 599}" for i in range(600)]  # so the first and last are duplicates
    data = dataclasses.replace(data, item_info={"question": question, "options": [[*"wxyz"]] * 600})
    page = show(dataclasses.replace(choice_fit[1], responses=data))
    rows = pd.DataFrame(save(page, SAVE_ITEMS))
    assert rows["flags"].str.contains("suspect key|duplicate").is_monotonic_decreasing
    assert ((rows["suggested_key"] != "") == (rows["miskey_score"].astype(float) > 0)).all()
    choice = data.choice[:, data.items.tolist().index(rows["item"][0])]
    counts, tally = np.bincount(choice[choice >= 0]), page.inner_text("#item .tally")
    assert tally.startswith(f"Of the {counts.sum()} LLMs that answered, {counts.max()} chose ")
    assert f"{counts.max()} chose {'ABCD'[counts.argmax()]}" in tally


def test_saved_files_are_named_after_the_report_and_the_filter(show, choice_fit):
    page = show(choice_fit[1], "#items?search=item-1", title="March: v1.5")
    with page.expect_download() as download:
        page.click(SAVE_ITEMS)
    assert download.value.suggested_filename == "March-v1.5_items_search-item-1.csv"


def test_terms_are_explained_before_they_are_used(show, odd_page):
    page = show(odd_page)
    page.evaluate("""() => {
        document.querySelectorAll("nav, #about").forEach((e) => e.remove());
        document.querySelectorAll("dfn").forEach((e) => e.prepend("§"));
    }""")
    text = page.inner_text("body").lower()
    for term in ("items", "θ", "fit", "accuracy", "key", "95% interval", "tied", "saturated"):
        assert re.search(rf"§?\b{term}\b", text)[0] == f"§{term}"
    assert not re.search(r"\b(bank|fleet)\b|not shown", text)


def test_the_address_holds_the_state(show, odd_page, odd):
    page = show(odd_page)

    def seen():
        controls = "all => all.map(e => e.value)"
        texts = [page.inner_text(part) for part in ("#leaderboard", "#compare", "#items")]
        return texts, page.locator("input, select").evaluate_all(controls)

    history = [seen()]
    for step in (
        lambda: page.locator("#llm-table .name button", has_text=odd[3]).click(),
        lambda: page.select_option("#pair-b", odd[0]),
        lambda: page.select_option("#item-benchmark", odd[1]),
        lambda: page.click("#item-table th >> text=Right"),
        lambda: page.click("#item-table >> text=Next"),
        lambda: page.locator("#item-search").press_sequentially("id1"),
        lambda: page.locator("#item-table tbody tr").nth(3).click(),
    ):
        step()
        assert seen() != history[-1]
        history.append(seen())
    page.reload()
    address = page.url[page.url.index("#") :]
    for then in history[:0:-1]:
        assert seen() == then
        page.go_back()
    assert seen() == history[0]
    show(odd_page, address)
    assert seen() == history[-1]
    assert page.eval_on_selector("#items", "e => Math.abs(e.getBoundingClientRect().top) < 50")


def test_a_link_finds_an_item_whose_id_repeats_or_says_what_is_lacking(show, choice_fit):
    data = choice_fit[1].responses
    ids, benchmark = np.arange(600) // 2, np.resize(["even", "odd"], 600)
    data = dataclasses.replace(data, items=ids.astype(str), benchmark=benchmark)
    address = "#items?" + urlencode({"item": 7, "of": "odd", "llm": "gone & lost", "flag": "x"})
    page = show(dataclasses.replace(choice_fit[1], responses=data), address)
    assert page.inner_text("#item-table .chosen .name").split()[:2] == ["7", "odd"]
    assert "no LLM “gone & lost”" in page.inner_text("#notice")
    assert page.inner_text("#item-table [role=status]").endswith("of 600")


def test_saved_items_are_the_audits_rows_and_corrections_take_them(
    show, save, odd_page, odd_fit, odd, tmp_path
):
    page, table = (
        show(odd_page, "#items?" + urlencode({"benchmark": odd[3]})),
        nrmjax.audit(odd_fit),
    )
    saved, expected = pd.DataFrame(save(page, SAVE_ITEMS)), table[table["benchmark"] == odd[3]]
    assert saved.columns.tolist() == table.columns.tolist() and len(saved) == 150
    for name, column in expected.items():
        if column.dtype.kind in "if":
            np.testing.assert_allclose(saved[name].astype(float), column, atol=1e-5)
        else:
            assert saved[name].tolist() == column.tolist()
    saved.loc[0, "decision"] = "drop"
    saved.to_csv(tmp_path / "decided.csv", index=False, encoding="utf-8-sig")
    kept = nrmjax.correct(odd_fit.responses, tmp_path / "decided.csv").items
    assert set(odd_fit.responses.items) - set(kept) == {expected["item"].iloc[0]}


def test_other_tables_are_saved_whole_and_guarded(show, save, odd_page, odd_fit):
    page, board = show(odd_page), odd_fit.leaderboard()
    rows = save(page, "#llm-table > .pager button >> text=Save as CSV")
    assert "'=1+1" in [row["model"] for row in rows]
    assert [unguard(row["model"]) for row in rows] == board["model"].tolist()
    np.testing.assert_allclose([float(row["theta_low"]) for row in rows], board["theta_low"], 1e-5)
    page.fill("#llm-search", "bold")
    cells = nrmjax.by_benchmark(odd_fit).query("model == '[/bold]'")
    for table in ("#benchmark-grid", "#profile"):
        saved = pd.DataFrame(save(page, f"{table} button >> text=Save as CSV")).sort_values(
            "benchmark"
        )
        for name in ("n_items", "accuracy", "predicted_accuracy"):
            np.testing.assert_allclose(saved[name].astype(float), cells[name], atol=1e-5)


def test_an_items_sentence_agrees_with_its_chart(show, odd_page, odd_fit):
    page, table = show(odd_page), nrmjax.audit(odd_fit)
    read = """id => {
        go("items", { item: id });
        const all = (selector) => [...document.querySelectorAll(selector)];
        const d = (selector) => all(`#item svg path.${selector}`)[0]?.getAttribute("d");
        return [all("#item-table .chosen")[0].innerText, all("#item .reading")[0].innerText,
            all("#item svg .rule").map((e) => e.y1.baseVal.value),
            d("dotted"), d("blue"), d("warm.line")];
    }"""
    for row in table.iloc[[*range(0, 60, 3), 200, 400]].itertuples():
        line, sentence, rules, dotted, *paths = page.evaluate(read, row.item)
        strong = float(re.match(r"M([\d.]+)", dotted)[1])
        curves = [np.array(re.findall(r"([\d.]+),([\d.]+)", d), float).T for d in paths if d]
        drawn = [(rules[0] - np.interp(strong, *xy)) / (rules[0] - rules[-1]) for xy in curves]
        said = [int(share) / 100 for share in re.findall(r"(\d+)%", sentence)]
        np.testing.assert_allclose(said, drawn[::-1], atol=0.008)
        assert (
            ("→" in line)
            == ("suspect key" in row.flags)
            != ("not flagged" in sentence or len(said) == 1)
        )


def test_bars_keep_one_scale_with_an_axis_on_every_page(show, large_page, large_fit):
    page, theta = show(large_page), large_fit.leaderboard()["theta"]
    places = "all => all.map(e => parseFloat(e.style.left))"
    lines = []
    for start in (0, 25):
        ticks = page.locator("#llm-table .axis span")
        values = [float(text.replace("−", "-")) for text in ticks.all_text_contents()]
        line = np.polyfit(ticks.evaluate_all(places), values, 1)
        lines.append(line)
        dots = page.locator("#llm-table .dot").evaluate_all(places)
        np.testing.assert_allclose(np.polyval(line, dots), theta[start : start + 25], atol=1e-3)
        page.click("#llm-table > .pager >> text=Next")
    np.testing.assert_array_equal(*lines)
    cells = page.locator("#benchmark-grid td:not(.name)").all_text_contents()
    assert all(cell.startswith("(") for cell in cells)  # each rests on 25 answers
    assert "under 30 answers" in page.inner_text("#grid-legend")


@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
def test_families_are_shown(show, choice_fit):
    data = choice_fit[1].responses
    choice = data.choice[[*range(12), 4, 4]]
    choice[12, :20], choice[13, 20:40] = data.choice[5, :20], data.choice[5, 20:40]
    page = show(nrmjax.fit(dataclasses.replace(data, choice=choice)))
    assert page.locator("#llm-table .tag", has_text="family 1").count() == 3
    page.select_option("#llm-family", "1")
    assert sorted(names(page, "llm-table")) == ["llm-12", "llm-13", "llm-4"]
    assert re.search(r"its own counts 0\.3\d\. It is in family 1", page.inner_text("#profile"))


def test_scored_items_have_no_key_and_no_chance_level(show, save, scored_fit):
    page = show(scored_fit, "#items?flags=all")
    for part in ("#item", "#item-table", "#profile", "#measurement", "#opening"):
        assert not re.search(r"Key|→|(at|below) chance|picks [AB]", page.inner_text(part))
    assert "Scored, without options" in page.inner_text("#item")
    assert {row["key"] + row["suggested_key"] for row in save(page, SAVE_ITEMS)} == {""}


def test_keyboard_alone(show, odd_page, odd_fit):
    page = show(odd_page)

    def tab_to(selector):
        for _ in range(150):
            page.keyboard.press("Tab")
            if page.evaluate("s => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#llm-table th button")
    page.keyboard.press("Enter")
    order = odd_fit.leaderboard()["model"][::-1].tolist()
    assert names(page, "llm-table") == order
    tab_to("#llm-table td.name button")
    page.keyboard.press("Space")
    assert page.text_content("#profile h3") == order[0]
    page.keyboard.press("ArrowDown")
    assert page.text_content("#profile h3") == order[1]
    tab_to("#item-search")
    page.keyboard.type("id123")
    assert page.text_content("#item h3").startswith("id123")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colours_can_be_told_apart_without_red_or_green_cones(show, odd_page, scheme):
    page = show(odd_page)
    page.emulate_media(color_scheme=scheme)
    read = "name => getComputedStyle(document.body).getPropertyValue('--' + name).trim()"

    def linear(name):
        digits = page.evaluate(read, name)[1:]
        digits = "".join(d * (6 // len(digits)) for d in digits)
        return ((np.array(list(bytes.fromhex(digits))) / 255 + 0.055) / 1.055) ** 2.4

    # Viénot, Brettel and Mollon's projections of linear RGB, for protanopes and deuteranopes.
    for red, blue in ((0.112, 0.004), (0.293, -0.022)):
        seen = np.array([[red, 1 - red, 0], [red, 1 - red, 0], [blue, -blue, 1]])
        assert np.linalg.norm(seen @ (linear("blue") - linear("warm"))) > 0.4
    for name in ("ink", "soft", "blue", "warm"):
        dark, light = sorted(linear(x) @ [0.2126, 0.7152, 0.0722] for x in (name, "panel"))
        assert (light + 0.05) / (dark + 0.05) >= 4.5


def test_the_public_form_holds_nothing_about_an_item(odd_fit, tmp_path):
    nrmjax.write_report(odd_fit, tmp_path / "public.html", public=True)
    text = (tmp_path / "public.html").read_text("utf-8")
    assert "SECRET" not in text and not re.search(r"id\d+ ", text)
    raw = re.search(r'application/json">(.*?)</script>', text)[1]
    assert json.loads(raw)["items"] is None and "At chance" in raw
    assert "private topic" not in text
    assert max(map(len, re.findall(r'"bytes":"(.*?)"', raw))) < odd_fit.responses.n_items


def test_other_kinds_of_fit(show, odd_fit, probs_fit):
    page = show(odd_fit, "#items?item=id7", public=True)
    assert "public form" in page.text_content("#items") and page.is_visible("#pair-table")
    assert all(text.endswith(".") for text in page.locator("#cautions li").all_inner_texts())
    gated = dataclasses.replace(probs_fit[1], model=probs_fit[0].truth)
    assert "comes from habit" in show(gated).text_content("#profile")

    page = show(dataclasses.replace(odd_fit, converged=False, theta_covariance=None, prior=None))
    assert "did not converge" in page.text_content("#cautions")
    assert "no margin of error" in page.text_content("#leaderboard-help")

    data = odd_fit.responses
    choice = np.where(data.correct, data.choice, np.int8(WRONG))
    choice[0], choice[:, 0] = MISSING, MISSING
    page = show(dataclasses.replace(odd_fit, responses=dataclasses.replace(data, choice=choice)))
    page.fill("#llm-search", "</script>")
    assert "no usable answer" in page.text_content("#profile")


@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
def test_a_baseline(show, choice_fit):
    page = show(nrmjax.fit(choice_fit[0].responses, model="2pl"))
    assert "2pl" in page.text_content("#settings")
    assert "refitted" in page.text_content("#information-help")
    assert "Sharpness" not in page.text_content("#profile")


@pytest.mark.slow
def test_several_abilities(show, choice_fit):
    fit = choice_fit[1]
    group = np.unique(fit.responses.benchmark, return_inverse=True)[1]
    offsets = np.random.default_rng(0).normal(0, 0.5, (14, 4))
    design = dataclasses.replace(fit.model.design, group=group)
    model = nrmjax.LLMNRM.from_parameters(
        design, fit.model.parameters() | {"offsets": offsets}, 0.25
    )
    settings = {**fit.settings, "abilities": {"groups": list("wxyz"), "verdict": "Worth having."}}
    variance = np.full((2, 14, 4), 0.01)
    fit = dataclasses.replace(fit, model=model, settings=settings, offset_variance=variance)
    page, j = show(fit), fit.theta.argmax()
    assert "Worth having." in page.text_content("#findings")
    rows = page.locator("#profile .groups tbody tr").all_text_contents()
    expected = [f"{'wxyz'[g]}{fit.theta[j] + offsets[j, g]:+.2f}" for g in np.argsort(-offsets[j])]
    assert [row.replace("−", "-") for row in rows] == expected
    assert page.locator("#profile .groups .span").count() == 4
