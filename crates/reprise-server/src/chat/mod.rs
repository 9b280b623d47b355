//! What the chat protocols share. Each reads its messages into a [`Transcript`], and has a [`Wording`] for
//! a [`RunningChat`]'s answer.

mod content;
mod delivery;
mod request;
mod running;
mod text;
pub mod tools;
mod transcript;

pub use reprise_surface::picture::Picture;

pub use self::content::{Blank, Content, Part, UnknownFields};
pub use self::delivery::{Delivery, Wording};
pub use self::request::read;
pub use self::running::{RunningChat, Step};
pub use self::text::Text;
pub use self::transcript::{Origin, Role, Transcript, check_picture_count};
