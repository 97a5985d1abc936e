import gc

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.sampling import left_out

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


@pytest.hookimpl(tryfirst=True)  # Before `-m` looks at the marks.
def pytest_collection_modifyitems(items):
    for item in left_out(items):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """The imported packages hold millions of objects, which every full garbage collection would visit."""
    gc.freeze()
