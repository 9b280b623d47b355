//! The options schema.
//!
//! `schema.rs` declares the options in groups, `values.rs` says which values each type takes, and
//! `meaning.rs` turns a group into the engine's types. A surface only implements [`Source`], to say where
//! its values come from. The engine checks the ranges.

mod meaning;
mod schema;
mod values;

pub use self::meaning::{has_plain_penalty, read_generation, set_format};
pub use self::schema::*;
pub use self::values::*;

/// An option has a value that cannot be used. Each surface spells the option's name in its own way.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{name}` {problem}")]
pub struct Invalid {
    /// The option.
    pub name: &'static str,
    /// The rest of the sentence. Other options' names stand in backticks.
    pub problem: String,
}

impl Invalid {
    /// What is wrong with the option `name`.
    pub fn new(name: &'static str, problem: impl Into<String>) -> Self {
        Self { name, problem: problem.into() }
    }
}

/// What a surface needs to know to offer an option.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// Its name in JSON and in Python.
    pub name: &'static str,
    /// Other servers' names for it.
    pub aliases: &'static [&'static str],
    /// What it does, in a sentence or two.
    pub help: &'static str,
    /// How a flag takes its value.
    pub shape: Shape,
    /// Its [type in JSON](OptionValue::JSON_TYPE).
    pub json_type: &'static str,
}

/// Options that belong together, and that a surface offers all or none of.
pub trait Group: Sized {
    /// Its options.
    const OPTIONS: &[Declaration];

    /// Takes its options from `source`.
    fn read(source: &mut impl Source) -> Result<Self, Invalid>;
}

/// Where values come from: a request's body, the arguments of a command, or a binding's JSON.
pub trait Source {
    /// Whether the client was written for other servers. Such clients send all their settings every time,
    /// so they may tune a stage that is off. From anyone else that is a mistake, and is refused.
    fn is_lenient(&self) -> bool {
        false
    }

    /// Takes an option's value, if it was given. `aliases` are other servers' names for the option.
    fn value<T: OptionValue>(
        &mut self,
        name: &'static str,
        aliases: &[&'static str],
    ) -> Result<Option<T>, Invalid>;
}

/// Makes a struct and a [`Group`] of each block. A line is `name | alias: Type, needs other_option;`.
macro_rules! declare {
    ($(
        $(#[doc = $about:literal])+
        $group:ident {$(
            $(#[doc = $help:literal])+
            $name:ident $(| $alias:ident)*: $value:ty $(, needs $switch:ident)?;
        )+}
    )+) => {$(
        $(#[doc = $about])+
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $group {
            $($(#[doc = $help])+ pub $name: Option<$value>,)+
        }

        impl Group for $group {
            const OPTIONS: &[Declaration] = &[$(Declaration {
                name: stringify!($name),
                aliases: &[$(stringify!($alias)),*],
                help: concat!($($help),+).trim_ascii(),
                shape: <$value as OptionValue>::SHAPE,
                json_type: <$value as OptionValue>::JSON_TYPE,
            }),+];

            fn read(source: &mut impl Source) -> Result<Self, Invalid> {
                let group = Self {
                    $($name: source.value(stringify!($name), &[$(stringify!($alias)),*])?,)+
                };
                $($(if group.$name.is_some() && group.$switch.is_none() && !source.is_lenient() {
                    let problem = concat!("needs `", stringify!($switch), "`; add it");
                    return Err(Invalid::new(stringify!($name), problem));
                })?)+
                Ok(group)
            }
        }
    )+};
}
use declare;
