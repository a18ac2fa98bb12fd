import flowio
import numpy as np
import pytest


@pytest.fixture
def write_fcs():
    """Write events under a panel of {channel: description}."""

    def write(path, panel, events=None, metadata=None):
        events = np.arange(3 * len(panel)).reshape(3, -1) if events is None else events
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            flowio.create_fcs(
                file, np.ravel(events).astype(float).tolist(), list(panel), list(panel.values()), metadata
            )
        return path

    return write
