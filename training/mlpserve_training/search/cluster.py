"""Training groups of candidates as Ray tasks, on a cluster that the user has started."""

from collections.abc import Generator, Sequence

from mlpserve.scoring.cluster import connected
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.recipe.sections import Network, Recipe
from mlpserve_training.search.groups import Group
from mlpserve_training.search.outcome import Outcome
from mlpserve_training.search.plan import Search

# isort: split
# Ray is imported after `scoring.cluster`, which turns its usage reports off.
import ray


def on_ray(
    address: str, search: Search, groups: Sequence[Group]
) -> Generator[tuple[Group, Outcome]]:
    """Yield groups as they finish. Ray retries a lost worker's task, and distributes the rows."""
    with connected(address):
        rows, task = ray.put(search.training_data), ray.remote(search_group)
        waiting = {task.remote(rows, *search.members(group)): group for group in groups}
        while waiting:
            for finished in ray.wait([*waiting], timeout=1)[0]:
                yield waiting.pop(finished), ray.get(finished)


def search_group(
    data: tuple[Dataset, Recipe], networks: Sequence[Network], rates: Sequence[float]
) -> Outcome:
    from mlpserve_training.fitting.single_network import NetworkFitter
    from mlpserve_training.search.training import train_group

    return train_group(NetworkFitter(*data), networks, rates)
