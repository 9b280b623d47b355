//! Writes arrays.

use serde_json::Value;

use super::{Writer, Written, counted};
use crate::grammar::schema::graph::{ANYTHING, Id, NOTHING, Node, Outcome, Refusal};
use crate::grammar::schema::shape::{Array, Contains, Count};

/// The most arrays that are listed one by one. Five values in any order make 326.
const MAX_LISTED: usize = 400;
const MAX_CONTAINED: usize = 256;

impl Writer<'_> {
    pub(super) fn array(&mut self, array: &Array, written: &mut Written) -> Outcome<()> {
        let mut array = array.clone();
        self.cut_at_empty_item(&mut array)?;
        let mut taken = 0;
        for contains in std::mem::take(&mut array.contains) {
            match self.place_contained(&array, &contains, taken)? {
                Some(placed) => (array, taken) = placed,
                None => written
                    .refusals
                    .push(Refusal::new(&contains.place, "no item can be set aside for it")),
            }
        }
        if array.length.is_empty() {
            return Ok(());
        }
        if let Some(place) =
            array.unique.as_ref().filter(|_| array.length.most.is_none_or(|most| most > 1))
        {
            if let Some(lists) = self.distinct_lists(&array)? {
                written.cases.extend(lists.into_iter().map(|prefix| {
                    let length = Count { least: prefix.len(), most: Some(prefix.len()) };
                    case(&Array { length, prefix, ..Array::default() })
                }));
                return Ok(());
            }
            let reason =
                "it can be enforced only on an `enum` of a few values; check it after the answer";
            written.refusals.push(Refusal::new(place, reason));
        }
        written.cases.push(case(&array));
        Ok(())
    }

    /// An array ends before the first item that can have no value.
    fn cut_at_empty_item(&mut self, array: &mut Array) -> Outcome<()> {
        for index in 0..=array.prefix.len() {
            if array.length.most == Some(index) || self.is_empty(array.item(index))? {
                array.length = array.length.and(Count::at_most(index));
                array.prefix.truncate(index);
                array.rest = NOTHING;
                break;
            }
        }
        Ok(())
    }

    /// Makes the earliest items that can, from `start` on, be the contained ones. Also gives the index after them.
    fn place_contained(
        &mut self,
        array: &Array,
        contains: &Contains,
        start: usize,
    ) -> Outcome<Option<(Array, usize)>> {
        let (mut array, mut left) = (array.clone(), contains.least);
        for index in start..array.length.most.unwrap_or(usize::MAX).min(start + MAX_CONTAINED) {
            let item = self.graph.all([array.item(index), contains.item]);
            if self.is_empty(item)? {
                continue;
            }
            array.prefix.resize(array.prefix.len().max(index + 1), array.rest);
            array.prefix[index] = item;
            array.length.least = array.length.least.max(index + 1);
            left -= 1;
            if left == 0 {
                return Ok(Some((array, index + 1)));
            }
        }
        Ok(None)
    }

    /// Every array without repeats, if its items are constants and there are few.
    fn distinct_lists(&mut self, array: &Array) -> Outcome<Option<Vec<Vec<Id>>>> {
        let (mut all, mut longest) = (Vec::new(), vec![Vec::<Id>::new()]);
        for length in 0.. {
            all.extend(longest.iter().filter(|_| array.length.has(length)).cloned());
            if longest.is_empty() || array.length.most == Some(length) {
                break;
            }
            let outline = self.graph.outline(array.item(length))?;
            let new = longest.len() * outline.values.len().saturating_sub(length);
            if outline.types != 0 || all.len() + new > MAX_LISTED {
                return Ok(None);
            }
            self.graph.fuel.spend(longest.len() * outline.values.len())?;
            let items = Vec::from_iter(
                outline
                    .values
                    .iter()
                    .map(|value| self.graph.add(Node::Values(vec![value.clone()]))),
            );
            let extended = longest.iter().flat_map(|list| {
                items
                    .iter()
                    .filter(|item| !list.contains(item))
                    .map(|&item| [list.as_slice(), &[item]].concat())
            });
            longest = extended.collect();
        }
        Ok(Some(all))
    }
}

fn case(array: &Array) -> Value {
    let mut case = counted("array", array.length, "Items");
    if !array.prefix.is_empty() {
        case["prefixItems"] = array.prefix.iter().map(|item| item.0).collect();
    }
    if array.rest != ANYTHING {
        case["items"] = array.rest.0.into();
    }
    case
}
