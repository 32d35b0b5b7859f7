//! The map that threads share.

use dashmap::DashMap;

#[cfg(not(test))]
type Hasher = foldhash::fast::RandomState;
/// A simulation must be repeatable from its seed, and so must the order of a map.
#[cfg(test)]
type Hasher = foldhash::fast::FixedState;

pub type SharedMap<K, V> = DashMap<K, V, Hasher>;

pub fn shared<K: Eq + std::hash::Hash, V>() -> SharedMap<K, V> {
    DashMap::with_hasher_and_shard_amount(Hasher::default(), 64)
}
