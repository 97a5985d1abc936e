import gc

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.sampling import left_out, seed_of_commit

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # Shrinking a failed fit takes minutes.
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=1000)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--sample-seed", type=int, default=seed_of_commit(), help="which cases of the costly grids to run"
    )


def pytest_report_header(config):
    return f"costly grids: --sample-seed {config.option.sample_seed}"


@pytest.hookimpl(tryfirst=True)  # Before `-m` looks at the marks.
def pytest_collection_modifyitems(config, items):
    for item in left_out(items, config.option.sample_seed):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """The imported packages hold millions of objects, which every full garbage collection would visit."""
    gc.freeze()
