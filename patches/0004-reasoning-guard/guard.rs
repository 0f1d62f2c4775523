//! Follows a reply's text into and out of its reasoning block. It works on text, since a tag can be tokenized in many ways.

pub type Token = i32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// No block has been opened yet.
    Outside,
    Inside,
    /// This many tokens of the closing tag are out.
    Closing(usize),
    /// The tag is out, and the answer is still blank.
    Answering,
    Done,
}

#[derive(Debug, Clone)]
pub struct Guard {
    start: Vec<u8>,
    ends: Vec<Vec<u8>>,
    /// The tokens of the first of `ends`.
    closing: Vec<Token>,
    phase: Phase,
    /// The end of the text, as long as the longest tag.
    tail: Vec<u8>,
    /// The tokens of the reply so far.
    position: usize,
    /// The last sample was swapped. It may yet be thrown away, as under a draft.
    swapped: bool,
    /// Where a swap was accepted. It outlives a rewind, since a replay accepts its tokens without sampling them again.
    fired_at: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Nothing,
    /// For the first time in this reply, the closing tag has begun in place of an end of turn.
    Fired,
}

impl Guard {
    /// `prompt` is what the template wrote after the last message. `None` if that has closed the block already.
    pub fn new(start: &[u8], ends: Vec<Vec<u8>>, closing: Vec<Token>, prompt: &[u8]) -> Option<Self> {
        let mut guard = Self {
            start: start.to_vec(),
            ends,
            closing,
            phase: Phase::Outside,
            tail: Vec::new(),
            position: 0,
            swapped: false,
            fired_at: None,
        };
        // A prompt may end one block and open the next, so only what follows its last start tag counts.
        let last_start = prompt.windows(start.len().max(1)).rposition(|text| text == start);
        guard.read(&prompt[last_start.unwrap_or(0)..]);
        let is_closed = guard.phase == Phase::Done
            || (last_start.is_none() && guard.ends.iter().any(|end| prompt.trim_ascii_end().ends_with(end)));
        (!is_closed && !start.is_empty() && !guard.closing.is_empty()).then_some(guard)
    }

    pub fn is_inside(&self) -> bool {
        self.phase == Phase::Inside
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing(_))
    }

    pub fn bars_end_of_turn(&self) -> bool {
        self.phase == Phase::Answering
    }

    /// The token that goes out in place of the one that was sampled.
    pub fn steer(&mut self, sampled: Token, ends_turn: bool) -> Token {
        self.swapped = self.is_inside() && ends_turn;
        match self.phase {
            Phase::Closing(out) => self.closing[out],
            _ if self.swapped => self.closing[0],
            _ => sampled,
        }
    }

    pub fn accept(&mut self, token: Token, text: &[u8]) -> Event {
        let is_swap =
            (std::mem::take(&mut self.swapped) || self.fired_at == Some(self.position)) && token == self.closing[0];
        let mut event = Event::Nothing;
        match self.phase {
            Phase::Inside if is_swap => {
                event = if self.fired_at.replace(self.position).is_none() { Event::Fired } else { event };
                self.phase = self.after_closing(1);
            }
            Phase::Closing(out) => self.phase = self.after_closing(out + 1),
            Phase::Answering if !String::from_utf8_lossy(text).trim().is_empty() => self.phase = Phase::Done,
            _ => self.read(text),
        }
        self.position += 1;
        event
    }

    /// Goes back to an earlier copy of this guard.
    pub fn rewind_to(&mut self, earlier: &Self) {
        *self = Self { fired_at: self.fired_at, ..earlier.clone() };
    }

    fn after_closing(&self, out: usize) -> Phase {
        if out < self.closing.len() { Phase::Closing(out) } else { Phase::Answering }
    }

    fn read(&mut self, text: &[u8]) {
        let longest = self.ends.iter().map(Vec::len).fold(self.start.len(), usize::max);
        for byte in text {
            self.tail.push(*byte);
            self.tail.drain(..self.tail.len().saturating_sub(longest));
            self.phase = match self.phase {
                Phase::Outside if self.tail.ends_with(&self.start) => Phase::Inside,
                Phase::Inside if self.ends.iter().any(|end| self.tail.ends_with(end)) => Phase::Done,
                unchanged => unchanged,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PIECES: [&str; 9] = ["", "</", "think", ">", "<", "word", " \n", ".</th", "ink>"];
    const END_OF_TURN: Token = 0;

    fn guard(prompt: &str) -> Option<Guard> {
        Guard::new(b"<think>", vec![b"</think>".to_vec()], vec![1, 2, 3], prompt.as_bytes())
    }

    /// The reply of a model that wants these tokens, and how often the guard fired.
    fn reply(guard: &mut Guard, wanted: &[Token]) -> (String, usize) {
        let (mut text, mut fired) = (String::new(), 0);
        for &wish in wanted {
            if wish == END_OF_TURN && guard.bars_end_of_turn() {
                continue;
            }
            let token = guard.steer(wish, wish == END_OF_TURN);
            if token == END_OF_TURN {
                return (text + "$", fired);
            }
            fired += usize::from(guard.accept(token, PIECES[token as usize].as_bytes()) == Event::Fired);
            text += PIECES[token as usize];
        }
        (text, fired)
    }

    #[test]
    fn an_end_of_turn_becomes_the_whole_tag_and_is_barred_while_the_answer_is_blank() {
        assert_eq!(
            reply(&mut guard("<think>\n").unwrap(), &[5, 0, 0, 5, 0, 6, 0, 5, 0]),
            ("word</think> \nword$".to_owned(), 1)
        );
    }

    #[test]
    fn a_block_that_the_model_opens_or_closes_itself_is_followed_in_any_tokenization() {
        assert_eq!(reply(&mut guard("<think>").unwrap(), &[5, 7, 8, 0]), ("word.</think>$".to_owned(), 0));
        assert_eq!(reply(&mut guard("assistant").unwrap(), &[5, 0]), ("word$".to_owned(), 0));
        assert_eq!(reply(&mut guard("assistant").unwrap(), &[4, 2, 3, 0, 0, 0]), ("<think></think>".to_owned(), 1));
    }

    #[test]
    fn a_prompt_that_closed_the_block_needs_no_guard() {
        assert!(guard("<think>\n\n</think>\n\n").is_none() && guard("assistant</think>\n").is_none());
        assert!(guard("<think>old</think><think>").unwrap().is_inside());
    }

    #[test]
    fn a_swap_that_is_thrown_away_does_not_fire() {
        let mut guard = guard("<think>").unwrap();
        assert_eq!(guard.steer(END_OF_TURN, true), 1);
        assert_eq!(reply(&mut guard, &[1, 5]), ("</word".to_owned(), 0));
    }

    #[test]
    fn a_replay_goes_on_with_the_tag_and_does_not_fire_again() {
        let mut guard = guard("<think>").unwrap();
        let checkpoint = guard.clone();
        assert_eq!(reply(&mut guard, &[5, 0]).1, 1);
        guard.rewind_to(&checkpoint);
        assert_eq!(reply(&mut guard, &[5, 1, 5, 5]), ("word</think>".to_owned(), 0));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_turn_never_ends_inside_the_block_and_earlier_tokens_stay(wanted in prop::collection::vec(0..9, 0..40)) {
            let (text, fired) = reply(&mut guard("<think>").unwrap(), &wanted);
            let unguarded: String = wanted.iter().take_while(|token| **token != END_OF_TURN).map(|token| PIECES[*token as usize]).collect();
            prop_assert!(text.starts_with(&unguarded));
            prop_assert_eq!(fired, usize::from(wanted.contains(&END_OF_TURN) && !unguarded.contains("</think>")));
            if let (Some(text), 1) = (text.strip_suffix('$'), fired) {
                prop_assert!(!text[unguarded.len()..].strip_prefix("</think>").unwrap().trim().is_empty());
            }
        }
    }
}
