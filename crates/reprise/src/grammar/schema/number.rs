//! Ranges of numbers.

use std::hash::{Hash, Hasher};

use super::graph::Place;
use super::shape::joined;

/// Up to here, every integer is an `f64`.
pub const MAX_EXACT: f64 = (1_u64 << 53) as f64;
/// llguidance counts in 64 bits, so it takes no bound beyond this one.
pub const MAX_BOUND: f64 = 9e18;
/// To match a step, llguidance searches through its remainders.
const MAX_REMAINDERS: i128 = 1 << 17;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Number {
    pub is_integer: bool,
    pub minimum: Option<Bound>,
    pub maximum: Option<Bound>,
    pub multiple_of: Vec<Step>,
    pub step_place: Option<Place>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Bound {
    pub value: f64,
    pub is_exclusive: bool,
}

/// A positive decimal: `digits` over ten to the power of `scale`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step {
    digits: u32,
    scale: u32,
}

impl Eq for Bound {}

impl Hash for Bound {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Adding zero makes the two zeros one.
        ((self.value + 0.0).to_bits(), self.is_exclusive).hash(state);
    }
}

impl Bound {
    /// The bound of the numbers on its other side.
    fn flipped(self) -> Self {
        Self { is_exclusive: !self.is_exclusive, ..self }
    }
}

impl Step {
    const ONE: Self = Self { digits: 1, scale: 0 };

    /// `None` if it has more digits than llguidance takes.
    pub fn new(step: f64) -> Option<Self> {
        let (digits, scale) = decimal(step)?;
        // llguidance finds the digits in this way, by which 0.07 has sixteen.
        let shifted = (0..scale).fold(step, |shifted, _| shifted * 10.0);
        let is_taken = (1..100_000_000).contains(&digits) && scale <= 9 && shifted == digits as f64;
        let is_taken = is_taken && without_trailing_zeros(digits) <= MAX_REMAINDERS;
        is_taken.then_some(Self { digits: digits as u32, scale })
    }

    /// The least common multiple, unless it has too many digits. llguidance's own may overflow.
    pub fn and(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let [a, b] =
            [self, other].map(|step| u128::from(step.digits) * 10_u128.pow(scale - step.scale));
        let (mut divisor, mut rest) = (a, b);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Self::new((a / divisor * b) as f64 / 10_f64.powi(scale as i32))
    }

    pub fn value(self) -> f64 {
        f64::from(self.digits) / 10_f64.powi(self.scale as i32)
    }

    fn divides(self, value: f64) -> bool {
        decimal(value).is_some_and(|(digits, scale)| {
            let scaled =
                self.scale.checked_sub(scale).and_then(|up| digits.checked_mul(10_i128.pow(up)));
            scaled.is_some_and(|scaled| scaled % i128::from(self.digits) == 0)
        })
    }
}

fn without_trailing_zeros(digits: i128) -> i128 {
    if digits % 10 == 0 { without_trailing_zeros(digits / 10) } else { digits }
}

/// A number's digits, and how many of them stand after the point.
fn decimal(value: f64) -> Option<(i128, u32)> {
    let text = value.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    Some((format!("{whole}{fraction}").parse().ok()?, fraction.len() as u32))
}

impl Number {
    pub fn exactly(value: f64) -> Self {
        let bound = Some(Bound { value, is_exclusive: false });
        Self { minimum: bound, maximum: bound, ..Self::default() }
    }

    pub fn and(&self, other: &Self) -> Self {
        let tighter = |a: Option<Bound>, b: Option<Bound>, sign: f64| {
            let rank = |bound: Bound| (sign * bound.value, bound.is_exclusive);
            a.into_iter().chain(b).reduce(|a, b| if rank(a) < rank(b) { b } else { a })
        };
        Self {
            is_integer: self.is_integer || other.is_integer,
            minimum: tighter(self.minimum, other.minimum, 1.0),
            maximum: tighter(self.maximum, other.maximum, -1.0),
            multiple_of: joined(&self.multiple_of, &other.multiple_of),
            step_place: other.step_place.clone().or(self.step_place.clone()),
        }
    }

    /// The numbers below its range, and those above.
    pub fn outside(&self) -> impl Iterator<Item = Self> {
        let below =
            self.minimum.map(|bound| Self { maximum: Some(bound.flipped()), ..Self::default() });
        let above =
            self.maximum.map(|bound| Self { minimum: Some(bound.flipped()), ..Self::default() });
        below.into_iter().chain(above)
    }

    pub fn has(&self, value: f64) -> bool {
        self.and(&Self::exactly(value)).has_range() && self.steps().all(|step| step.divides(value))
    }

    /// It may miss a range that lacks only a common multiple of several steps.
    pub fn is_empty(&self) -> bool {
        let Some((least, most)) = self.minimum.zip(self.maximum) else { return false };
        let misses = |step: Step| {
            let unit = 10_f64.powi(step.scale as i32);
            let first = (least.value / step.value()).floor();
            let near =
                (-1..=2).map(|more| (first + f64::from(more)) * f64::from(step.digits) / unit);
            most.value.abs().max(least.value.abs()) * unit < MAX_EXACT
                && !near.into_iter().any(|value| self.and(&Self::exactly(value)).has_range())
        };
        !self.has_range() || self.steps().any(misses)
    }

    fn has_range(&self) -> bool {
        self.minimum.zip(self.maximum).is_none_or(|(least, most)| {
            least.value < most.value
                || least.value == most.value && !least.is_exclusive && !most.is_exclusive
        })
    }

    fn steps(&self) -> impl Iterator<Item = Step> {
        self.multiple_of.iter().copied().chain(self.is_integer.then_some(Step::ONE))
    }
}
