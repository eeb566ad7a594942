"""vLLM is installed without its requirements, so pip does not compare them with our pins."""

from importlib.metadata import requires, version

from packaging.requirements import Requirement


def test_the_packages_that_we_share_with_vllm_have_versions_that_it_allows():
    ours = {Requirement(line).name for line in requires("transformers-cfg")}
    # It pins torch for the sake of its compiled kernels, which do not run here.
    shared = [each for each in map(Requirement, requires("vllm")) if each.name in ours - {"torch"}]
    assert shared
    for requirement in shared:
        assert version(requirement.name) in requirement.specifier, requirement
