import numpy as np
import pytest

from simgen import InputError, tabulated

ONE_BAND = {"time": [0, 1], "frequency": [1e9, 1e9]}


@pytest.mark.parametrize("column", ["mag", "magnitude", "flux (mag)", "flux (ABmag)"])
def test_magnitudes_are_known_by_name_or_by_unit(column):
    family = tabulated(ONE_BAND | {column: [20, 15]}, "rise")
    assert family(np.array([0.0, 1.0]), 1e9, 1e9) == pytest.approx([0.01, 1])


@pytest.mark.parametrize("unit", ["erg/s/cm2/A", "erg/s/cm2/Angstrom", "W m-2 nm-1", "FLAM"])
def test_a_flux_for_each_unit_of_wavelength_is_refused(unit):
    with pytest.raises(InputError, match="per wavelength"):
        tabulated(ONE_BAND | {f"flux ({unit})": [1, 2]}, "rise")


@pytest.mark.parametrize("unit", ["mJy", "erg/s/cm2/Hz", "W m-2 Hz-1", "a.u."])
def test_any_scale_of_flux_density_serves(unit):
    family = tabulated(ONE_BAND | {f"flux ({unit})": [1, 2]}, "rise")
    assert family(np.zeros(1), 1e9, 1e9) == pytest.approx(0.5)


@pytest.mark.parametrize(("unit", "value"), [("\u00b5m", 1), ("\u00c5", 1e4), ("cm", 1e-4)])
def test_wavelengths_come_in_the_usual_units(unit, value):
    family = tabulated(
        {"time": [0, 1], f"wavelength ({unit})": [value] * 2, "flux": [1, 2]}, "rise"
    )
    assert family(np.ones(1), 2.99792458e14, 2.99792458e14) == pytest.approx(1)
