//! A list of node ids from the least recently used to the most.
//!
//! The ids index the links directly, so every operation takes constant time, and only [`Lru::grow`] allocates.
//! That lets a steady step evict.

use super::NodeId;

#[derive(Clone, Copy, Default)]
struct Links {
    older: Option<NodeId>,
    newer: Option<NodeId>,
}

#[derive(Default)]
pub struct Lru {
    links: Vec<Links>,
    oldest: Option<NodeId>,
    newest: Option<NodeId>,
}

impl Lru {
    /// Makes room for the next id.
    pub fn grow(&mut self) {
        self.links.push(Links::default());
    }

    pub fn oldest(&self) -> Option<NodeId> {
        self.oldest
    }

    /// Adds a node that is not in the list, as the most recently used.
    pub fn push(&mut self, node: NodeId) {
        let older = self.newest.replace(node);
        self.links[node] = Links { older, newer: None };
        match older {
            Some(older) => self.links[older].newer = Some(node),
            None => self.oldest = Some(node),
        }
    }

    /// Takes out a node that is in the list.
    pub fn remove(&mut self, node: NodeId) {
        let Links { older, newer } = self.links[node];
        match older {
            Some(older) => self.links[older].newer = newer,
            None => self.oldest = newer,
        }
        match newer {
            Some(newer) => self.links[newer].older = older,
            None => self.newest = older,
        }
    }

    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.oldest, |&node| self.links[node].newer)
    }
}
