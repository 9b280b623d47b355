//! The texts that requests want pooled. Requests take turns, a text at a time, so a large one holds up no other. A text
//! that is cached, or that is being computed for anyone in its scope, is not computed again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures_channel::oneshot;

use super::Stats;
use super::vector_cache::{Text, Vector, VectorCache};
use crate::{Error, Result};

/// A request's texts, and the way back to its reader.
pub struct Order {
    pub texts: Vec<Text>,
    pub reply: oneshot::Sender<Result<Pooled>>,
}

/// A vector for each of a request's texts.
pub struct Pooled {
    pub vectors: Vec<Vector>,
    /// The tokens that did not have to be computed.
    pub cached: usize,
}

/// One of a request's texts.
#[derive(Clone, Copy)]
struct Place {
    request: u64,
    index: usize,
}

/// Texts that wait, request by request. The first request has the next turn.
#[derive(Default)]
pub struct Queue(VecDeque<VecDeque<(Place, Arc<Text>)>>);

struct OpenRequest {
    vectors: Vec<Option<Vector>>,
    missing: usize,
    cached: usize,
    /// The tokens of the texts that are being computed on its account.
    running: usize,
    reply: oneshot::Sender<Result<Pooled>>,
}

pub struct Backlog {
    requests: HashMap<u64, OpenRequest>,
    next_request: u64,
    /// The texts that are being computed, and where each is wanted. It counts for the first place's request.
    running: HashMap<Arc<Text>, Vec<Place>>,
    cache: VectorCache,
    /// The tokens that have been delivered since the last report, and those of them that were not computed.
    delivered: u64,
    cached: u64,
}

impl Backlog {
    pub fn new(cache_size: u64) -> Self {
        let (requests, running) = Default::default();
        let cache = VectorCache::new(cache_size);
        Self { requests, next_request: 0, running, cache, delivered: 0, cached: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Answers from the cache what it can, and puts each other text in the queue whose index `choose` gives.
    pub fn accept<const N: usize>(
        &mut self,
        Order { texts, reply }: Order,
        queues: [&mut Queue; N],
        choose: impl Fn(&Text) -> usize,
    ) {
        let (request, missing) = (self.next_request, texts.len());
        self.next_request += 1;
        let open =
            OpenRequest { vectors: vec![None; missing], missing, cached: 0, running: 0, reply };
        self.requests.insert(request, open);
        let mut waiting = [const { VecDeque::new() }; N];
        for (index, text) in texts.into_iter().map(Arc::new).enumerate() {
            let place = Place { request, index };
            if !self.share(place, &text) {
                waiting[choose(&text)].push_back((place, text));
            }
        }
        for (queue, waiting) in queues.into_iter().zip(waiting) {
            queue.0.extend((!waiting.is_empty()).then_some(waiting));
        }
    }

    /// Starts the text whose turn it is, if that has at most `room` tokens. A request that has `most_running` tokens
    /// under way misses its turn.
    pub fn start(
        &mut self,
        Queue(turns): &mut Queue,
        room: usize,
        most_running: usize,
    ) -> Option<Arc<Text>> {
        let mut missed = 0;
        while missed < turns.len() {
            let Some((place, text)) =
                turns[0].front().cloned().filter(|it| self.keeps(it.0.request))
            else {
                turns.pop_front();
                continue;
            };
            if self.share(place, &text) {
                turns[0].pop_front();
                continue;
            }
            let request = self.requests.get_mut(&place.request)?;
            if request.running >= most_running {
                missed += 1;
                turns.rotate_left(1);
                continue;
            }
            if text.tokens.len() > room {
                return None;
            }
            request.running += text.tokens.len();
            self.running.insert(Arc::clone(&text), vec![place]);
            turns[0].pop_front();
            turns.rotate_left(1);
            return Some(text);
        }
        None
    }

    /// Hands out the vector of a text that was started, of which so many tokens were `computed`.
    pub fn finish(&mut self, text: Arc<Text>, vector: Vec<f32>, computed: usize) {
        let (vector, len) = (Vector::from(vector), text.tokens.len());
        for (order, place) in self.running.remove(&text).unwrap_or_default().into_iter().enumerate()
        {
            if let Some(request) = self.requests.get_mut(&place.request).filter(|_| order == 0) {
                request.running -= len;
            }
            self.deliver(place, &vector, len, if order == 0 { computed.min(len) } else { 0 });
        }
        self.cache.insert(text, vector);
    }

    /// Gives a started text up if all who wanted it have left, and says whether it did.
    pub fn abandons(&mut self, text: &Arc<Text>) -> bool {
        let places = self.running.get(text).cloned().unwrap_or_default();
        let is_abandoned = !places.into_iter().any(|place| self.keeps(place.request));
        if is_abandoned {
            self.running.remove(text);
        }
        is_abandoned
    }

    /// Ends every request. Their texts are then dropped as they come up.
    pub fn fail_all(&mut self, error: impl Fn() -> Error) {
        for (_, request) in self.requests.drain() {
            let _ = request.reply.send(Err(error()));
        }
    }

    /// Adds its load to what `stats` says, and what it has delivered since the last call.
    pub fn report(&mut self, stats: &mut Stats) {
        stats.waiting += self.requests.values().filter(|request| request.running == 0).count();
        stats.cache_bytes += self.cache.used;
        stats.cache_size += self.cache.size;
        stats.prompt_tokens += std::mem::take(&mut self.delivered);
        stats.cached_tokens += std::mem::take(&mut self.cached);
    }

    /// Whether a request is still open. One whose reader has left is forgotten here.
    fn keeps(&mut self, request: u64) -> bool {
        if self.requests.get(&request).is_some_and(|it| it.reply.is_canceled()) {
            self.requests.remove(&request);
        }
        self.requests.contains_key(&request)
    }

    /// Serves a place from the cache or from a text that is being computed, if it can.
    fn share(&mut self, place: Place, text: &Arc<Text>) -> bool {
        if let Some(vector) = self.cache.get(text) {
            self.deliver(place, &vector, text.tokens.len(), 0);
            return true;
        }
        self.running.get_mut(text).map(|places| places.push(place)).is_some()
    }

    fn deliver(&mut self, place: Place, vector: &Vector, tokens: usize, computed: usize) {
        let Some(request) = self.requests.get_mut(&place.request) else { return };
        request.vectors[place.index] = Some(Arc::clone(vector));
        request.cached += tokens - computed;
        request.missing -= 1;
        self.delivered += tokens as u64;
        self.cached += (tokens - computed) as u64;
        if request.missing == 0
            && let Some(OpenRequest { vectors, cached, reply, .. }) =
                self.requests.remove(&place.request)
        {
            // A reader that has left needs no answer.
            let _ =
                reply.send(Ok(Pooled { vectors: vectors.into_iter().flatten().collect(), cached }));
        }
    }
}
