from ipaddress import IPv4Network

from hypothesis import given
from hypothesis import strategies as st

from surgewatch.core.addresses import longest_match
from surgewatch.core.customers import Customers

PREFIXES = st.builds(
    lambda host, length: IPv4Network((host, length), strict=False),
    st.integers(0, 63),
    st.integers(26, 32),
)


@given(st.dictionaries(PREFIXES, st.sampled_from("abc")), PREFIXES)
def test_a_prefix_belongs_to_the_owners_of_its_hosts(names, prefix):
    owners = {longest_match(names, IPv4Network(host)) for host in prefix}
    customers = Customers(names)
    assert set(customers.within(prefix)) == owners - {None}
    assert customers.owner_of_all(prefix) == (owners.pop() if len(owners) == 1 else None)
