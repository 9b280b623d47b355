//! Turns tokens' bytes into text as they arrive, and watches for stop strings.

/// An incremental decoder: feed it each token's bytes, and show what it returns.
///
/// The pieces join to `String::from_utf8_lossy` of all the bytes, cut before the first stop
/// string to be completed (the longest, if several end together), however the bytes were divided.
///
/// ```
/// # use reprise_text::TextStream;
/// let mut stream = TextStream::new(&["een ap".to_owned()]);
/// assert_eq!(stream.push(b"green"), "gr");
/// assert_eq!(stream.push(b" apple"), "");
/// assert!(stream.stopped());
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TextStream {
    stops: Vec<StopString>,
    /// The start of a character whose other bytes are still to come.
    partial: Vec<u8>,
    /// Decoded text, of which the first `shown` bytes have been returned.
    text: String,
    shown: usize,
    stop: Option<usize>,
}

/// Room for any ordinary token, so that the buffers need not grow.
const TOKEN_ROOM: usize = 1024;

impl TextStream {
    /// A stream that ends at any of `stops`. An empty stop string never matches.
    pub fn new(stops: &[String]) -> Self {
        let longest = stops.iter().map(String::len).max().unwrap_or(0);
        Self {
            stops: stops.iter().map(|stop| StopString::new(stop)).collect(),
            partial: Vec::with_capacity(TOKEN_ROOM),
            text: String::with_capacity(2 * longest + TOKEN_ROOM),
            shown: 0,
            stop: None,
        }
    }

    /// Adds bytes and returns the text that is now safe to show. An unfinished character, and
    /// text that may be the start of a stop string, are held back.
    pub fn push(&mut self, bytes: &[u8]) -> &str {
        self.advance(bytes, false)
    }

    /// Whether a stop string has appeared. Nothing more is returned after that.
    pub fn stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// Which of the stop strings appeared.
    pub fn stop(&self) -> Option<usize> {
        self.stop
    }

    /// Bytes of decoded text that have not been returned.
    pub fn held(&self) -> usize {
        self.text.len() - self.shown
    }

    /// Ends the text and returns what was held back.
    pub fn finish(&mut self) -> &str {
        self.advance(&[], true)
    }

    fn advance(&mut self, bytes: &[u8], last: bool) -> &str {
        if self.stopped() {
            return "";
        }
        // Moving no more bytes than are dropped keeps the time linear under a long stop string.
        if self.shown >= self.text.len() - self.shown {
            self.text.drain(..self.shown);
            self.shown = 0;
        }
        let scanned = self.text.len();
        self.decode(bytes, last);

        let stop = self.find_stop(scanned);
        if last {
            self.stops.iter_mut().for_each(|stop| stop.matched = 0);
        }
        let held = self.stops.iter().map(|stop| stop.matched).max().unwrap_or(0);
        let end = stop.unwrap_or_else(|| self.text.len() - held);
        let start = std::mem::replace(&mut self.shown, end);
        &self.text[start..end]
    }

    fn decode(&mut self, bytes: &[u8], last: bool) {
        self.partial.extend_from_slice(bytes);
        let mut used = 0;
        for chunk in self.partial.utf8_chunks() {
            self.text.push_str(chunk.valid());
            used += chunk.valid().len();
            let invalid = chunk.invalid();
            let may_continue = !last
                && used + invalid.len() == self.partial.len()
                && str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
            if !invalid.is_empty() && !may_continue {
                self.text.push(char::REPLACEMENT_CHARACTER);
                used += invalid.len();
            }
        }
        self.partial.drain(..used);
    }

    /// Where the first stop string to end after `from` starts.
    fn find_stop(&mut self, from: usize) -> Option<usize> {
        (from..).zip(&self.text.as_bytes()[from..]).find_map(|(at, &byte)| {
            let stops = self.stops.iter_mut().enumerate();
            let (longest, index) =
                stops.filter_map(|(i, stop)| Some((stop.feed(byte)?, i))).max()?;
            self.stop = Some(index);
            Some(at + 1 - longest)
        })
    }
}

/// A Knuth-Morris-Pratt matcher, whose state is exactly the length to hold back.
#[derive(Clone, Debug)]
struct StopString {
    bytes: Box<[u8]>,
    /// For each prefix length, the longest shorter prefix that ends it.
    borders: Vec<usize>,
    matched: usize,
}

impl StopString {
    fn new(text: &str) -> Self {
        let mut stop = Self { bytes: text.as_bytes().into(), borders: vec![0, 0], matched: 0 };
        for byte in text.bytes().skip(1) {
            stop.feed(byte);
            stop.borders.push(stop.matched);
        }
        stop.matched = 0;
        stop
    }

    /// Returns the string's length if `byte` completes it.
    fn feed(&mut self, byte: u8) -> Option<usize> {
        while self.matched > 0 && self.bytes[self.matched] != byte {
            self.matched = self.borders[self.matched];
        }
        self.matched += usize::from(*self.bytes.get(self.matched)? == byte);
        (self.matched == self.bytes.len()).then_some(self.matched)
    }
}
