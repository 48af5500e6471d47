from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize("missing", ["", "NA"])
def test_empty_column_stays_empty_unless_prior_is_requested(run, rng, missing):
    frame = pd.DataFrame(rng.normal(10, 1, (12, 4)), columns=list("abcd")).assign(c=np.nan)
    frame.iloc[3, 0] = np.nan
    frame.to_csv("in.csv", index=False, na_rep=missing)
    summary = run("complete in.csv -o out.csv --figure out.png", warning="Nothing is known of c")
    assert (summary["filled"], summary["unfilled"]) == (1, 12)
    assert pd.read_csv("out.csv").isna().sum().tolist() == [0, 0, 12, 0]
    assert run("complete in.csv -o out.csv --fill-empty-columns")["filled"] == 13
    np.testing.assert_allclose(pd.read_csv("out.csv")["c"], 10, atol=1.5)


def test_unrated_item_stays_empty_in_list_of_entries(run):
    Path("in.csv").write_text("user,film,stars\na,x,4\nb,x,4\na,y,2\nb,y,\nb,new,\n")
    summary = run("complete in.csv --long -o out.csv", warning="Nothing is known of new")
    assert (summary["filled"], summary["unfilled"]) == (1, 1)
    np.testing.assert_allclose(pd.read_csv("out.csv")["stars"], [4, 4, 2, 2, np.nan])
