//! Macros that declare a constant, a choice or a record once, for both Rust and WGSL.

use arrayvec::ArrayVec;

/// The most parameters that a dispatch has. Every driver offers so many.
pub const PARAM_WORDS: usize = 32;

pub type Words = ArrayVec<u32, PARAM_WORDS>;

/// What a record can hold.
pub trait Field: Copy {
    const WGSL: &str = "u32";
    const WORDS: usize = 1;

    /// Number `index` of its words.
    fn word(self, index: usize) -> u32;
}

impl Field for usize {
    /// An address may have wrapped round, as the shaders' sums do.
    fn word(self, _: usize) -> u32 {
        self as u32
    }
}

impl Field for Option<usize> {
    fn word(self, index: usize) -> u32 {
        self.unwrap_or(super::shared::NONE).word(index)
    }
}

impl Field for bool {
    fn word(self, _: usize) -> u32 {
        self.into()
    }
}

impl Field for f32 {
    const WGSL: &str = "f32";

    fn word(self, _: usize) -> u32 {
        self.to_bits()
    }
}

/// Such fields must come first in a record, since WGSL aligns them to four words.
impl<F: Field> Field for [F; 4] {
    const WGSL: &str = "vec4<u32>";
    const WORDS: usize = 4;

    fn word(self, index: usize) -> u32 {
        self[index].word(0)
    }
}

/// A struct that the host writes and a shader reads.
pub trait Record: Copy {
    const NAME: &str;
    /// Each one's name, type in WGSL, and words.
    const FIELDS: &[(&str, &str, usize)];

    fn words(self) -> Words;

    /// As the parameters of a dispatch whose rows of workgroups count from `first`.
    fn immediates(self, first: usize) -> [u32; PARAM_WORDS] {
        let (mut all, mut words) = ([0; PARAM_WORDS], self.words());
        words.push(first as u32);
        all[..words.len()].copy_from_slice(&words);
        all
    }

    /// The struct, with `more` members at its end.
    fn declare_struct(name: &str, more: &str) -> String {
        let members = Self::FIELDS.iter().map(|(field, wgsl, _)| format!("{field}: {wgsl}, "));
        format!("struct {name} {{ {}{more} }}\n", members.collect::<String>())
    }

    /// As a kernel's parameters `p`. `p.first` is the first row of workgroups, since a dispatch may be cut in several.
    fn declare_params() -> String {
        Self::declare_struct("Params", "first: u32") + "var<immediate> p: Params;\n"
    }

    /// As an entry of tables. For `Tile`, that gives `TILE_WORDS`, a `TILE_COUNT` for the place of the field `count`, and
    /// `read_tile(at)` for one among the step's inputs.
    fn declare_entry() -> String {
        let (name, upper) = (Self::NAME, Self::NAME.to_uppercase());
        let (mut source, mut reads) = (Self::declare_struct(name, ""), String::new());
        for (place, (field, wgsl, _)) in Self::FIELDS.iter().enumerate() {
            source += &format!("const {upper}_{} = {place}u;\n", field.to_uppercase());
            reads += &format!("bitcast<{wgsl}>(input(at + {place}u)), ");
        }
        let (lower, words) = (name.to_lowercase(), Self::FIELDS.len());
        source
            + &format!("const {upper}_WORDS = {words}u;\n")
            + &format!("fn read_{lower}(at: u32) -> {name} {{ return {name}({reads}); }}\n")
    }

    /// As a constant with this name.
    fn declare_value(self, name: &str) -> String {
        let mut words = self.words().into_iter().map(|word| format!("{word}u, "));
        let mut value = |&(_, wgsl, len): &(&str, &str, usize)| {
            format!("{wgsl}({}), ", words.by_ref().take(len).collect::<String>())
        };
        let values: String = Self::FIELDS.iter().map(&mut value).collect();
        format!("const {name} = {}({values});\n", Self::NAME)
    }
}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Record for $name {
            const NAME: &str = stringify!($name);
            const FIELDS: &[(&str, &str, usize)] =
                &[$((stringify!($field), <$type as Field>::WGSL, <$type as Field>::WORDS)),*];

            fn words(self) -> Words {
                let mut words = Words::new();
                $(words.extend((0..<$type as Field>::WORDS).map(|index| self.$field.word(index)));)*
                words
            }
        }
    )*};
}
pub(super) use records;

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: usize = $value;)*

        pub fn declare_constants() -> String {
            [$(format!("const {} = {}u;\n", stringify!($name), $name)),*].concat()
        }
    };
}
pub(super) use constants;

/// `Map::SoftCap` becomes `MAP_SOFT_CAP`.
macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($(#[$case_doc:meta])* $case:ident,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub enum $name { #[default] $($(#[$case_doc])* $case,)* }

            impl Field for $name {
                fn word(self, _: usize) -> u32 {
                    self as u32
                }
            }
        )*

        pub fn declare_choices() -> String {
            let all = [$($((concat!(stringify!($name), stringify!($case)), $name::$case as u32),)*)*];
            all.map(|(name, value)| format!("const {} = {value}u;\n", name.to_shouty_snake_case())).concat()
        }
    };
}
pub(super) use choices;
