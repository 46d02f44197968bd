//! Copy-on-write containers for the large parts of a run and of a loop's state.
//!
//! An event usually changes one host's result out of thousands. With these, copying the state is cheap, and the store can
//! tell by comparing pointers which parts it must write.

use std::collections::HashSet;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A value that its clones share until one of them is changed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CowValue<T>(Arc<T>);

impl<T> CowValue<T> {
    /// Whether neither has been changed since one was cloned from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Clone for CowValue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> From<T> for CowValue<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for CowValue<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for CowValue<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T: PartialEq> PartialEq for CowValue<T> {
    fn eq(&self, other: &Self) -> bool {
        self.is_same(other) || self.0 == other.0
    }
}

impl<T: Eq> Eq for CowValue<T> {}

/// A list whose clones share each item until that item is changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CowList<T>(CowValue<Vec<CowValue<T>>>);

type Iter<'a, T> = std::iter::Map<std::slice::Iter<'a, CowValue<T>>, fn(&CowValue<T>) -> &T>;

impl<T> CowList<T> {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator + Clone {
        self.0.iter().map(|item| &**item)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn last(&self) -> Option<&T> {
        self.iter().next_back()
    }

    pub fn push(&mut self, item: T) {
        self.0.push(item.into());
    }

    /// Whether neither has been changed since one was cloned from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.is_same(&other.0)
    }

    /// The items that have been changed or added since this list was cloned from `old`, each with its index.
    pub fn changed_since(&self, old: &Self) -> Vec<(usize, &T)> {
        let is_kept = |at: usize, item: &CowValue<T>| old.0.get(at).is_some_and(|old| old.is_same(item));
        let all = self.0.iter().enumerate().filter(|_| !self.is_same(old));
        all.filter(|(at, item)| !is_kept(*at, item)).map(|(at, item)| (at, &**item)).collect()
    }

    /// The items that `other` does not share, wherever in the list they are.
    pub fn not_shared_with(&self, other: &Self) -> Vec<&T> {
        if self.is_same(other) {
            return Vec::new();
        }
        let alike = self.0.iter().zip(other.0.iter()).take_while(|(own, other)| own.is_same(other)).count();
        let theirs: HashSet<_> = other.iter().skip(alike).map(std::ptr::from_ref).collect();
        self.iter().skip(alike).filter(|item| !theirs.contains(&std::ptr::from_ref(*item))).collect()
    }
}

impl<T: Clone> CowList<T> {
    /// Gives access to the items that `chosen` picks. Only those are copied.
    pub fn iter_mut_where(&mut self, chosen: impl Fn(&T) -> bool) -> impl Iterator<Item = &mut T> {
        let first = self.iter().position(&chosen);
        let rest = first.map(|first| &mut self.0[first..]).unwrap_or_default();
        rest.iter_mut().filter(move |item| chosen(item)).map(DerefMut::deref_mut)
    }

    /// Removes and returns the items that `chosen` picks.
    pub fn extract(&mut self, chosen: impl Fn(&T) -> bool) -> Vec<T> {
        let Some(first) = self.iter().position(&chosen) else { return Vec::new() };
        self.0.extract_if(first.., |item| chosen(item)).map(|item| Arc::unwrap_or_clone(item.0)).collect()
    }

    pub fn to_vec(&self) -> Vec<T> {
        self.iter().cloned().collect()
    }
}

impl<T> Default for CowList<T> {
    fn default() -> Self {
        Self(Vec::new().into())
    }
}

impl<T> FromIterator<T> for CowList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().map(CowValue::from).collect::<Vec<_>>().into())
    }
}

impl<T> Extend<T> for CowList<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<'a, T> IntoIterator for &'a CowList<T> {
    type Item = &'a T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.0.iter().map(|item| item)
    }
}

impl<T> Index<usize> for CowList<T> {
    type Output = T;

    fn index(&self, at: usize) -> &T {
        &self.0[at]
    }
}

impl<T: Clone> IndexMut<usize> for CowList<T> {
    fn index_mut(&mut self, at: usize) -> &mut T {
        &mut self.0[at]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_shares_all_that_was_not_changed() {
        let old: CowList<_> = (1..=4).collect();
        let mut new = old.clone();
        assert_eq!((new.iter_mut_where(|item| *item > 9).count(), new.extract(|item| *item > 9).len()), (0, 0));
        assert!(new.is_same(&old));

        new.iter_mut_where(|item| *item == 3).for_each(|item| *item = 30);
        new.push(5);
        assert_eq!(new.changed_since(&old), [(2, &30), (4, &5)]);
        assert_eq!(new.extract(|item| *item == 1), [1]);
        assert_eq!((new.not_shared_with(&old), old.not_shared_with(&new)), (vec![&30, &5], vec![&1, &3]));
        assert_eq!(old.to_vec(), [1, 2, 3, 4]);
    }
}
