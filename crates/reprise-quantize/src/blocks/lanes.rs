//! Eight numbers side by side, in plain loops that the compiler vectorises.
//!
//! No sum runs across lanes, and only operations that IEEE 754 defines exactly are used, so every CPU gives the same
//! bits.

use std::array;
use std::ops::{Add, Div, Mul, Sub};

pub(super) const LANES: usize = 8;

/// Adding this pushes the fraction out of an f32, and leaves the nearest whole number in its lowest bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// Unlike `f32::min`, this is one instruction and says which zero wins.
#[inline]
fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline]
fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline]
pub(super) fn clamp(value: f32, (lowest, highest): (f32, f32)) -> f32 {
    min(max(value, lowest), highest)
}

/// The reciprocal, or zero for what is too small to store.
#[inline]
pub(super) fn inverse(value: f32) -> f32 {
    if value.abs() > 1e-15 { 1.0 / value } else { 0.0 }
}

/// For small values. `f32::floor` is a call on some CPUs.
#[inline]
pub(super) fn floor(value: f32) -> f32 {
    let nearest = value + ROUNDER - ROUNDER;
    nearest - if nearest > value { 1.0 } else { 0.0 }
}

/// The nearest whole number to a small value, in two's complement.
#[inline]
pub(super) fn byte(value: f32) -> u8 {
    (value + ROUNDER).to_bits() as u8
}

#[derive(Clone, Copy)]
pub(super) struct Lanes(pub [f32; LANES]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);

    #[inline]
    pub fn map(self, f: impl Fn(f32) -> f32) -> Self {
        Self(array::from_fn(|i| f(self.0[i])))
    }

    #[inline]
    fn zip(self, other: impl Into<Self>, f: impl Fn(f32, f32) -> f32) -> Self {
        let other = other.into();
        Self(array::from_fn(|i| f(self.0[i], other.0[i])))
    }

    /// `then` in the lanes that are less than `limit`'s, and `otherwise` in the rest.
    #[inline]
    pub fn if_less(self, limit: Self, then: Self, otherwise: Self) -> Self {
        Self(array::from_fn(|i| if self.0[i] < limit.0[i] { then.0[i] } else { otherwise.0[i] }))
    }

    #[inline]
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.zip(other, min)
    }

    #[inline]
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.zip(other, max)
    }

    /// The nearest whole number within the bounds.
    #[inline]
    pub fn round_within(self, bounds: (f32, f32)) -> Self {
        self.map(|value| clamp(value, bounds) + ROUNDER - ROUNDER)
    }

    /// The lane that `pick` prefers to all others.
    #[inline(always)]
    pub fn across(self, pick: impl Fn(Self, Self) -> Self) -> f32 {
        let meet =
            |it: Self, distance: usize| pick(it, Self(array::from_fn(|i| it.0[i ^ distance])));
        meet(meet(meet(self, 4), 2), 1).0[0]
    }

    /// The largest magnitude in any lane.
    pub fn largest(self) -> f32 {
        self.map(f32::abs).across(Self::max)
    }
}

impl From<f32> for Lanes {
    #[inline]
    fn from(value: f32) -> Self {
        Self([value; LANES])
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<T: Into<Lanes>> $name<T> for Lanes {
            type Output = Self;

            #[inline]
            fn $method(self, other: T) -> Self {
                self.zip(other, f32::$method)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);
