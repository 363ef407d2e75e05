import re
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentruntime.errors import InvalidInput, NotFound
from agentruntime.kernel import ids

kinds = st.sampled_from(get_args(ids.Kind))
keys = st.integers(1, 2**ids.KEY_BITS - 1)
numbers = st.integers(0, 2**32 - 1)


@given(kinds, keys, numbers)
def test_an_id_has_the_contracts_form_and_gives_back_what_made_it(kind, key, number):
    text = ids.encode(kind, key, number)
    assert re.fullmatch(f"{kind}_[A-Za-z0-9]{{16}}", text)
    assert ids.decode(kind, text) == (key, number)


@given(kinds, st.from_regex(r"[A-Za-z0-9]{16}", fullmatch=True))
def test_a_well_formed_id_names_nothing_or_is_the_only_name_of_its_subject(kind, body):
    found = ids.decode(kind, f"{kind}_{body}")
    assert found == (0, 0) or ids.encode(kind, *found) == f"{kind}_{body}"


@pytest.mark.parametrize("text", ["", "sess_", "turn_" + "a" * 16, "sess_" + "a" * 17, "sess_" + "é" * 16])
def test_a_malformed_id_is_invalid(text):
    with pytest.raises(InvalidInput):
        ids.decode("sess", text)


def test_an_id_from_another_session_is_not_found():
    assert ids.number_in(1, "turn", ids.encode("turn", 1, 5)) == 5
    with pytest.raises(NotFound):
        ids.number_in(2, "turn", ids.encode("turn", 1, 5))


@given(keys)
def test_call_ids_are_nine_characters_and_differ_within_a_session(key):
    made = {ids.call_id(key, attempt, index) for attempt in (1, 2, 10**6) for index in range(64)}
    assert len(made) == 3 * 64
    assert all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in made)
