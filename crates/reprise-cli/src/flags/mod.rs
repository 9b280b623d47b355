//! Groups of flags that mean the same in every command.

mod access;
mod adapter;
mod answer;
mod disk;
mod form;
pub mod given;
mod model;
pub mod parse;
mod prompt;
mod reasoning;
mod sampling;
mod schema;
mod vision;

pub use self::access::Access;
pub use self::adapter::{Adapter, Lora};
pub use self::answer::AnswerFlags;
pub use self::disk::DiskCache;
pub use self::form::Form;
pub use self::model::{Hardware, Limits, ModelFlags, Runtime, Template, Threads};
pub use self::prompt::{Prompt, PromptFlags};
pub use self::sampling::SamplingFlags;
pub use self::schema::{Flags, flag_name, with_flags};
pub use self::vision::{Encoder, Vision};
