//! The results that are kept, within one budget. Room is made at the cost of the user who holds the most.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use hashlink::LruCache;

use super::{Entry, Key};
use crate::clock::Millis;
use crate::identity::Principal;

/// About what an item takes besides its page.
const OVERHEAD: usize = 512;

#[derive(Clone)]
pub(super) struct Item {
    /// `None` notes that the statement's result cannot be kept, so that nobody waits for it again.
    pub entry: Option<Arc<Entry>>,
    pub expires: Millis,
}

impl Item {
    fn size(&self) -> usize {
        OVERHEAD + self.entry.as_ref().map_or(0, |entry| entry.size())
    }
}

struct Shelf {
    items: LruCache<Key, Item>,
    bytes: usize,
}

pub(super) struct Shelves {
    budget: usize,
    bytes: usize,
    by_user: HashMap<Principal, Shelf>,
    by_size: BTreeSet<(usize, Principal)>,
}

impl Shelves {
    pub fn new(budget: usize) -> Self {
        Self { budget, bytes: 0, by_user: HashMap::new(), by_size: BTreeSet::new() }
    }

    pub fn get(&mut self, user: &Principal, key: &Key) -> Option<Item> {
        self.by_user.get_mut(user)?.items.get(key).cloned()
    }

    pub fn insert(&mut self, user: &Principal, key: Key, item: Item) {
        if item.size() > self.budget {
            return;
        }
        self.change(user, |items| (item.size(), items.insert(key, item).map_or(0, |old| old.size())));
        while self.bytes > self.budget
            && let Some((_, heaviest)) = self.by_size.last().cloned()
        {
            self.change(&heaviest, |items| (0, items.remove_lru().map_or(0, |(_, old)| old.size())));
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(&Item) -> bool) {
        for user in Vec::from_iter(self.by_user.keys().cloned()) {
            self.change(&user, |items| {
                let spent =
                    Vec::from_iter(items.iter().filter(|(_, item)| !keeps(item)).map(|(key, _)| *key));
                (0, spent.iter().filter_map(|key| items.remove(key)).map(|item| item.size()).sum())
            });
        }
    }

    /// `change` returns the bytes that it has added and those that it has freed.
    fn change(&mut self, user: &Principal, change: impl FnOnce(&mut LruCache<Key, Item>) -> (usize, usize)) {
        let shelf = self
            .by_user
            .entry(user.clone())
            .or_insert_with(|| Shelf { items: LruCache::new_unbounded(), bytes: 0 });
        let (added, freed) = change(&mut shelf.items);
        if added == freed && shelf.bytes > 0 {
            return;
        }
        self.by_size.remove(&(shelf.bytes, user.clone()));
        shelf.bytes = shelf.bytes + added - freed;
        self.bytes = self.bytes + added - freed;
        if shelf.bytes == 0 {
            self.by_user.remove(user);
        } else {
            self.by_size.insert((shelf.bytes, user.clone()));
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn results(&self) -> usize {
        self.by_user
            .values()
            .flat_map(|shelf| shelf.items.iter())
            .filter(|(_, item)| item.entry.is_some())
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_user_loses_their_own_least_used_results_and_nobody_elses() {
        let mut shelves = Shelves::new(10 * OVERHEAD);
        let [light, heavy] = ["light", "heavy"].map(|user| Principal { user: user.into(), login: None });
        for (user, number) in
            (0..3).map(|number| (&light, number)).chain((0..100).map(|number| (&heavy, number)))
        {
            shelves.insert(user, [number; 32], Item { entry: None, expires: number.into() });
            shelves.get(&heavy, &[0; 32]);
        }
        let mut held =
            |user| Vec::from_iter((0..100).filter(|number| shelves.get(user, &[*number; 32]).is_some()));
        assert_eq!([held(&light), held(&heavy)], [vec![0, 1, 2], vec![0, 94, 95, 96, 97, 98, 99]]);
        shelves.retain(|item| item.expires == 99);
        assert_eq!((shelves.bytes(), shelves.by_size.len(), shelves.by_user.len()), (OVERHEAD, 1, 1));
    }
}
