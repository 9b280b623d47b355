//! Where an editor wants a suggestion to end: at a line that is indented too little, or once it has taken too long.

use std::time::Duration;

pub struct Cut {
    /// The least indentation of each line after the first.
    indent: usize,
    time: Option<Duration>,
    /// The spaces and tabs that a line has begun with, as long as it has nothing else.
    leading: Option<usize>,
}

impl Cut {
    pub fn new(indent: usize, time: Option<Duration>) -> Self {
        Self { indent, time, leading: None }
    }

    /// Takes the next piece of the suggestion, so long after its start. If it ends in that piece, gives the part to keep.
    pub fn find<'a>(&mut self, text: &'a str, elapsed: Duration) -> Option<&'a str> {
        for (index, byte) in text.bytes().enumerate() {
            self.leading = match (byte, self.leading) {
                (b'\n', _) if self.time.is_some_and(|time| elapsed > time) => {
                    return Some(&text[..=index]);
                }
                (b'\n', _) => Some(0),
                (b' ' | b'\t', Some(count)) => Some(count + 1),
                (b'\r', leading) => leading,
                (_, Some(count)) if count < self.indent => return Some(&text[..index]),
                _ => None,
            };
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_at_a_shallow_line_or_at_a_late_line_break() {
        let (early, late) = (Duration::from_millis(1), Duration::from_millis(9));
        let mut cut = Cut::new(2, Some(Duration::from_millis(5)));
        assert_eq!(cut.find("a\n  b\r\n\r\n\t", early), None);
        assert_eq!(cut.find(" c\n ", early), None);
        assert_eq!(cut.find("é", early), Some(""));

        let mut cut = Cut::new(0, Some(Duration::from_millis(5)));
        assert_eq!(cut.find("a\nb", early), None);
        assert_eq!(cut.find("c", late), None);
        assert_eq!(cut.find("d\ne", late), Some("d\n"));
    }
}
