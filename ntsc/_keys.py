"""The keys of `obs`, `var`, `obsm` and `uns` that ntsc reads or writes. `_results` describes what they hold."""

from dataclasses import dataclass

FORMAT_VERSION = 2

# A boolean column of `var` that, where present, is the default `mask_var`.
DEFAULT_MASK = "use_for_model"
# The column of `var` that tells genes from antibodies, peaks, hashtags and guides.
FEATURE_TYPES = "feature_types"

# Where a completed screen keeps its settings in `uns`, and how its errors go together in `obsm`.
SCREEN_KEY = "screen"
ERROR_FACTORS = "error_factors"

# Columns of `obs` in the AnnData objects that `get` returns.
ORIGIN = "origin"
SOURCE_CELL = "source_cell"


def check_key(key: str) -> None:
    """Refuse a `key_added` that could not be written to a file."""
    if not isinstance(key, str) or not key.strip(".") or set(key) & set("/\\"):
        raise ValueError(f"key_added must be a name without slashes, which files cannot store, not {key!r}.")


@dataclass(frozen=True)
class PredictionKeys:
    """Where `tl.ntnet_predict` writes, for one `key_added`."""

    uns: str

    @property
    def matrix(self) -> str:
        return f"X_{self.uns}"

    @property
    def predicted(self) -> str:
        return f"{self.uns}_predicted"

    @property
    def unfamiliar(self) -> str:
        return f"{self.uns}_unfamiliar"

    @property
    def known(self) -> str:
        return f"{self.uns}_known"

    @property
    def verdict(self) -> str:
        return f"{self.uns}_verdict"

    @property
    def column(self) -> str:
        return f"{self.uns}_column"

    @property
    def modelled(self) -> str:
        return f"{self.uns}_modelled"


@dataclass(frozen=True)
class ContextualKeys:
    """The entries of `obsm` that the contextual tools write beside `key_added` itself."""

    uns: str

    @property
    def weights(self) -> str:
        return f"{self.uns}_weights"

    @property
    def refits(self) -> str:
        return f"{self.uns}_refits"

    @property
    def observed(self) -> str:
        return f"{self.uns}_observed"

    @property
    def expected(self) -> str:
        return f"{self.uns}_expected"

    @property
    def design(self) -> str:
        return f"{self.uns}_design"
