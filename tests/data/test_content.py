import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nrmjax.data.content import all_plain, plain


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.lists(st.text("ab \n\t\r\v\f\x1c\x1f\x85\xa0e\u0301", max_size=5) | st.text(), max_size=3)
)
def test_the_quick_ways_to_plain_text_agree_with_its_definition(texts):
    expected = [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]
    assert list(map(plain, texts)) == list(all_plain(texts)) == expected
