//! Groups of flags that mean the same in every command.

mod access;
mod adapter;
mod form;
mod model;
pub mod parse;
mod sampling;
mod schema;
mod vision;

pub use self::access::Access;
pub use self::adapter::{Adapter, Lora};
pub use self::form::Form;
pub use self::model::{Hardware, Limits, ModelFlags, Runtime, Template, Threads};
pub use self::sampling::SamplingFlags;
pub use self::schema::{Flags, flag_name, with_flags};
pub use self::vision::Encoder;
