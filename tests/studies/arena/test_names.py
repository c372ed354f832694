import pytest

from nrmjax.studies.arena.names import match_names


def test_exact_then_normalised_then_nothing():
    rated = ["GPT-4", "Claude 3.5 Sonnet (20240620)", "Llama-3-8B-Instruct"]
    result = match_names(
        ["GPT-4", "claude-3.5_sonnet-20240620", "x/llama-3-8b-instruct"], rated, {}
    )
    assert [pair[1:] for pair in result.pairs] == [("GPT-4", "exact"), (rated[1], "normalised")]
    assert result.unmatched == {"x/llama-3-8b-instruct": ["Llama-3-8B-Instruct"]}


@pytest.mark.parametrize(
    ("llm", "rated"),
    [
        ("Command R", "Command R+"),
        ("qwen-1.8b", "qwen-18b"),
        ("llama-3-1.8b", "llama-3.1-8b"),
        ("gpt-4o", "gpt-4o-2024-05-13"),
        ("gemma-2-9b", "gemma-2-9b-it"),
    ],
)
def test_different_models_never_match(llm, rated):
    assert match_names([llm], [rated], {}).pairs == []


def test_an_ambiguous_spelling_is_not_resolved():
    assert match_names(["a b"], ["A-B", "a_b"], {}).unmatched == {"a b": ["A-B", "a_b"]}
    assert match_names(["a b", "A-B"], ["A-B"], {}).pairs == [("A-B", "A-B", "exact")]


def test_the_map_overrides_excludes_and_never_falls_back():
    result = match_names(list("abc"), list("abcd"), {"A": "D", "b": "", "c": "gone", "z": "a"})
    assert result.pairs == [("a", "d", "map")]
    assert list(result.unmatched) == ["b", "c"]


def test_a_rated_name_with_a_prefix_is_suggested_first():
    rated = ["Llama-3-70B", "Llama-2-7B", "Llama-2-13B", "meta-llama/Llama-3-8B"]
    assert match_names(["Llama-3-8B"], rated, {}).unmatched["Llama-3-8B"][0] == rated[3]
