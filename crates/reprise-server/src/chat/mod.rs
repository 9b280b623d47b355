//! What the chat protocols share. Each reads its messages into a [`Transcript`], and has a [`Wording`] for
//! the [`Answer`].

mod answer;
mod content;
mod delivery;
mod request;
pub mod tools;
mod transcript;

pub use self::answer::{Answer, Block, Choice, Kind, Step};
pub use self::content::{Content, Part, Text};
pub use self::delivery::{Delivery, Wording};
pub use self::request::read;
pub use self::transcript::{Role, Transcript};
