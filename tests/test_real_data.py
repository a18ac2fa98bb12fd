import numpy as np
import pytest
from support import KEYS, dense, run, score

import ntsc


@pytest.mark.parametrize(
    ("name", "population", "control", "treated"),
    [
        ("kang_scgen", "cell_type", "control", "stimulated"),
        ("haber_hpoly", "cell_type", "Control", "Hpoly.Day10"),
        ("bodenmiller_bcrxl_patients", "patient_id", "Ref", "BCRXL"),
        ("bodenmiller_stimuli_celltypes", "cell_type", "reference", "PMA/Ionomycin"),
    ],
)
def test_ntnet_beats_every_simple_baseline_over_all_populations(real, name, population, control, treated):
    table = ntsc.tl.evaluate(real(name), "condition", population, control=control, treated=treated, metrics="mmd")
    mmd = table.groupby("method", observed=True)["value"].mean().drop("noise_ceiling")
    assert mmd["ntnet"] < 0.85 * mmd.drop("ntnet").min()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_the_old_file_layout(real, data_dir):
    np.testing.assert_array_equal(
        run(ntsc.open_backed(data_dir / "kang_scgen_original.h5ad"), "B"), run(real("kang_scgen"), "B")
    )


def test_a_new_donor(real):
    adata = real("kang_muscat")
    predicted = run(adata, {"donor": 107}, control="ctrl")
    np.testing.assert_array_equal(predicted, np.rint(predicted))
    assert score(adata, "mmd") < 0.1 * score(adata, "mmd", "no_change")


def test_raw_intensities_are_refused(real):
    with pytest.raises(ValueError, match="arcsinh"):
        run(real("bodenmiller_stimuli_celltypes"), "nk", control="reference", treated="vanadate", layer="raw")


def test_interferon_genes_rise_and_are_covered(real):
    adata = real("kang_scgen")
    run(adata, "CD4T")
    response = ntsc.get.response(adata, n_treated=356)
    controls, treated = (
        dense(adata[(adata.obs[list(KEYS)] == [c, "CD4T"]).all(axis=1)].X) for c in ("control", "stimulated")
    )
    covered = (response["lower"] <= (observed := treated.mean(0) - controls.mean(0))) & (observed <= response["upper"])
    assert {"ISG15", "IFI6"} <= set(response.nlargest(5, "change")["gene"])
    assert 0.8 < covered[(controls > 0).mean(0) >= 0.05].mean() < 0.97
