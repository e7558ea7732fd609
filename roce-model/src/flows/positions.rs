//! Finds an item of a list by its key, without a second copy of each key.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// `key_at` always gives the key of the list's item at a position.
#[derive(Debug, Default)]
pub struct Positions {
    table: HashTable<u32>,
    hasher: RandomState,
}

impl Positions {
    pub fn find<K: Hash + Eq>(&self, key: &K, key_at: impl Fn(usize) -> K) -> Option<usize> {
        let is_its = |at: &u32| key_at(*at as usize) == *key;
        self.table.find(self.hasher.hash_one(key), is_its).map(|at| *at as usize)
    }

    /// Adds the item at `at`. It takes the place of one with the same key.
    pub fn insert<K: Hash + Eq>(&mut self, at: usize, key_at: impl Fn(usize) -> K) {
        let key = key_at(at);
        let is_its = |other: &u32| key_at(*other as usize) == key;
        let hash_at = |other: &u32| self.hasher.hash_one(key_at(*other as usize));
        self.table.entry(self.hasher.hash_one(&key), is_its, hash_at).insert(at as u32);
    }

    /// Each of the `chosen` positions, after that of the first with the same key. They are sorted,
    /// so those with one key lie together, and in the order that they had.
    pub fn grouped<K: Hash + Eq>(
        chosen: impl Iterator<Item = usize>,
        key_at: impl Fn(usize) -> K,
    ) -> Vec<(u32, u32)> {
        let mut members = Vec::new();
        let mut firsts = Self::default();
        for at in chosen {
            let first = firsts.find(&key_at(at), &key_at).unwrap_or_else(|| {
                firsts.insert(at, &key_at);
                at
            });
            members.push((first as u32, at as u32));
        }
        members.sort_unstable();
        members
    }

    /// Starts anew, for a list of `len` items.
    pub fn rebuild<K: Hash + Eq>(&mut self, len: usize, key_at: impl Fn(usize) -> K) {
        // The old one goes first, or both would be held.
        self.table = HashTable::new();
        self.table = HashTable::with_capacity(len);
        for at in 0..len {
            self.insert(at, &key_at);
        }
    }
}
