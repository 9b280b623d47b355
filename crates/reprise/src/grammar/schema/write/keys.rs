//! Sorts the keys that an object does not name into disjoint sets, each with one schema for its values.

use std::rc::Rc;

use indexmap::IndexMap;

use super::Writer;
use crate::grammar::schema::graph::{ANYTHING, Id, NOTHING, Outcome, Place, Refusal, Side};
use crate::grammar::schema::pattern::{condition, one_of, single_regex};
use crate::grammar::schema::shape::{Key, Keys, Kind, Object};

const MAX_REGIONS: usize = 64;

#[derive(Clone)]
pub enum FreeKeys {
    Any(Id),
    /// Disjoint regular expressions. No other key is allowed.
    Matching(Vec<(String, Id)>),
}

impl FreeKeys {
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Any(NOTHING))
    }
}

/// Patterns, each with whether a key matches it. A key matches none of the object's other patterns.
type Region = Vec<(String, bool)>;

impl Writer<'_> {
    pub(super) fn free_keys(
        &mut self,
        object: &Object,
        named: &IndexMap<Key, Id>,
        refusals: &mut Vec<Refusal>,
    ) -> Outcome<FreeKeys> {
        let (mut demands, mut place) = (Region::new(), None);
        for (names, names_place) in &object.names {
            match self.key_pattern(*names, refusals)? {
                None => return Ok(FreeKeys::Any(NOTHING)),
                Some(source) if source.is_empty() => {}
                Some(source) => {
                    demands.push((source, true));
                    place = Some(Rc::clone(names_place));
                }
            }
        }
        let mut sources = IndexMap::new();
        for rule in &object.rules {
            if let Keys::Matching(pattern, place) = &rule.keys {
                sources.insert(self.graph.pattern(*pattern).source.clone(), Rc::clone(place));
            }
        }
        let Some(place): Option<Place> = place.or(sources.values().next().cloned()) else {
            return Ok(FreeKeys::Any(self.region_value(object, &[])));
        };
        Ok(match self.key_sets(object, named, demands, sources.into_keys())? {
            Some(sets) if sets.is_empty() => FreeKeys::Any(NOTHING),
            Some(sets) => FreeKeys::Matching(sets),
            None => {
                refusals.push(Refusal::new(&place, "the keys that it allows are too complex; use a smaller `maxLength`, or simpler patterns that do not overlap"));
                FreeKeys::Any(ANYTHING)
            }
        })
    }

    /// A pattern for the keys that `propertyNames` allows and does not list. It is empty if all are allowed.
    fn key_pattern(&mut self, names: Id, refusals: &mut Vec<Refusal>) -> Outcome<Option<String>> {
        let mut options = Vec::new();
        for shape in self.graph.shapes(names)?.iter().filter(|shape| shape.kind.bit() == Kind::TEXT)
        {
            for shape in self.apply_exclusions(shape)?.0 {
                let Kind::Text(text) = shape.kind else { continue };
                refusals.extend(shape.dropped);
                let patterns =
                    text.patterns.iter().map(|(pattern, _)| self.graph.pattern(*pattern));
                let mut demands =
                    Vec::from_iter(patterns.map(|pattern| (pattern.source.clone(), true)));
                if text.length.is_empty() {
                    continue;
                } else if text.length != Default::default() {
                    let most = text.length.most.map_or(String::new(), |most| most.to_string());
                    demands.push((format!("^[^]{{{},{most}}}$", text.length.least), true));
                }
                if demands.is_empty() {
                    return Ok(Some(String::new()));
                }
                options.push(format!("(?:{})", source_of(&demands)));
            }
        }
        Ok((!options.is_empty()).then(|| options.join("|")))
    }

    /// `None` if they cannot be written.
    fn key_sets(
        &mut self,
        object: &Object,
        named: &IndexMap<Key, Id>,
        demands: Region,
        sources: impl Iterator<Item = String>,
    ) -> Outcome<Option<Vec<(String, Id)>>> {
        let Some(regions) = self.regions(demands, sources)? else { return Ok(None) };
        let mut sets = Vec::<(String, Id)>::new();
        for mut region in regions {
            let value = self.region_value(object, &region);
            if self.is_empty(value)? {
                continue;
            }
            // llguidance also holds a named key to the schema of a set that it is in. That must change nothing, and
            // it fails on recursive schemas.
            let is_flat = value == ANYTHING
                || self.graph.outline(value)?.types & !(Kind::NUMBER | Kind::TEXT) == 0;
            let mut strangers = Vec::new();
            for (key, &own) in named {
                self.graph.fuel.spend(region.len())?;
                let is_harmless = own == NOTHING || is_flat && self.graph.all([own, value]) == own;
                if !is_harmless && self.may_contain(&region, key) {
                    strangers.push(&**key);
                }
            }
            let is_described = region.iter().any(|(_, is_found)| *is_found);
            if !strangers.is_empty() {
                region.push((one_of(strangers), false));
            }
            let regex = single_regex(&source_of(&region), Side::Narrow, &self.graph.fuel).ok();
            let mut is_apart = regex.is_some();
            for (regex, (other, _)) in
                regex.iter().flat_map(|regex| sets.iter().map(move |set| (regex, set)))
            {
                is_apart &=
                    self.graph.have_common_text(vec![other.clone(), regex.clone()])? == Some(false);
            }
            match regex.filter(|_| is_apart) {
                Some(regex) if self.graph.have_common_text(vec![regex.clone()])? == Some(false) => {
                }
                Some(regex) => sets.push((regex, value)),
                None if is_described => return Ok(None),
                // A model can do without the keys that no pattern describes.
                None => {}
            }
        }
        Ok(Some(sets))
    }

    /// Splits the keys by one pattern after another. Those that match no pattern come last.
    fn regions(
        &mut self,
        demands: Region,
        sources: impl Iterator<Item = String>,
    ) -> Outcome<Option<Vec<Region>>> {
        let mut regions = vec![demands];
        for source in sources {
            let mut split = Vec::new();
            for region in regions {
                if self.may_overlap(&region, &source)? {
                    let mut inside = Region::new();
                    // A pattern that this one rules out anyway would only make the expression longer.
                    for demand in &region {
                        if demand.1 || self.may_overlap(&[(demand.0.clone(), true)], &source)? {
                            inside.push(demand.clone());
                        }
                    }
                    inside.push((source.clone(), true));
                    split.extend([inside, [region, vec![(source.clone(), false)]].concat()]);
                } else {
                    split.push(region);
                }
            }
            regions = split;
            if regions.len() > MAX_REGIONS {
                return Ok(None);
            }
        }
        Ok(Some(regions))
    }

    /// Whether a key that matches `source` may also match all that the region's keys do.
    fn may_overlap(&mut self, region: &[(String, bool)], source: &str) -> Outcome<bool> {
        let found =
            region.iter().filter(|(_, is_found)| *is_found).map(|(source, _)| source.as_str());
        let mut regexes = Vec::new();
        for source in found.chain([source]) {
            let Ok(pattern) = self.graph.add_pattern(source, Side::Wide) else { return Ok(true) };
            regexes.extend(self.graph.pattern(pattern).regexes.iter().cloned());
        }
        Ok(regexes.len() < 2 || self.graph.have_common_text(regexes)? != Some(false))
    }

    fn may_contain(&mut self, region: &Region, key: &str) -> bool {
        region.iter().all(|(source, is_found)| {
            let side = if *is_found { Side::Narrow } else { Side::Wide };
            let pattern = self.graph.add_pattern(source, side).ok();
            pattern.is_none_or(|pattern| self.graph.pattern(pattern).matches(key) == *is_found)
        })
    }

    fn region_value(&mut self, object: &Object, region: &[(String, bool)]) -> Id {
        let is_found = |pattern| {
            let wanted = &self.graph.pattern(pattern).source;
            region.iter().any(|(source, is_found)| *is_found && source == wanted)
        };
        let covering = object.rules.iter().filter(|rule| match &rule.keys {
            Keys::Matching(pattern, _) => is_found(*pattern),
            Keys::Other(_, patterns) => !patterns.iter().copied().any(is_found),
        });
        let values = Vec::from_iter(covering.map(|rule| rule.value));
        self.graph.all(values)
    }
}

fn source_of(region: &Region) -> String {
    match region.as_slice() {
        [(source, true)] => source.clone(),
        _ => region.iter().map(|(source, is_found)| condition(source, *is_found)).collect(),
    }
}
