//! A bounded cache that evicts only in [`GenerationalCache::rotate_generations`].
//!
//! Linking must find every exchange that is not stored yet, which automatic eviction cannot
//! guarantee.

use std::hash::Hash;

use foldhash::HashMap;

/// A cache with two generations of entries. `rotate_generations` drops the old generation when
/// `young_bytes` exceeds `max_young_bytes`.
pub struct GenerationalCache<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    young_bytes: usize,
    max_young_bytes: usize,
    generation: u64,
}

impl<K: Hash + Eq, V> GenerationalCache<K, V> {
    pub fn with_max_bytes(bytes: usize) -> Self {
        Self {
            young: HashMap::default(),
            old: HashMap::default(),
            young_bytes: 0,
            max_young_bytes: bytes / 2,
            generation: 0,
        }
    }

    /// Yields the values for `key`: first from the old generation, then from the young generation.
    pub fn get_all(&self, key: &K) -> impl Iterator<Item = &V> + use<'_, K, V> {
        self.old.get(key).into_iter().chain(self.young.get(key))
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    /// Like `get`, but also moves the entry to the young generation.
    pub fn get_and_promote(&mut self, key: &K, heap_bytes: impl FnOnce(&V) -> usize) -> Option<&V> {
        if !self.young.contains_key(key) {
            let (key, value) = self.old.remove_entry(key)?;
            self.insert(key, heap_bytes(&value), value);
        }
        self.young.get(key)
    }

    pub fn insert(&mut self, key: K, heap_bytes: usize, value: V) {
        self.young_bytes += size_of::<(K, V)>() + heap_bytes;
        self.young.insert(key, value);
    }

    /// Returns the young generation's value for `key`, and accounts for `heap_bytes` that the
    /// caller will add to it.
    pub fn get_or_insert_default(&mut self, key: K, heap_bytes: usize) -> &mut V
    where
        V: Default,
    {
        self.young_bytes += size_of::<(K, V)>() + heap_bytes;
        self.young.entry(key).or_default()
    }

    pub fn rotate_generations(&mut self) {
        if self.young_bytes > self.max_young_bytes {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
            self.generation += 1;
        }
    }

    /// The sequence number of the young generation.
    pub fn generation(&self) -> u64 {
        self.generation
    }
}
