//! Reasoning guard: an end of turn inside the reasoning block becomes the block's closing tag.

mod guard;

use std::ffi::{CStr, c_char};
use std::sync::Once;

use lf_switches::Device;

use super::STATE;
use crate::sequences::slice;
use crate::{Code, Decline};
use guard::{Event, Guard, Token};

pub static CODE: Code = Code::NONE;

const NO_TAG: Decline = Decline::because("no_tag", "it is off, since the chat template has no reasoning tags");
const GRAMMAR: Decline = Decline::because("grammar", "the request's grammar decides where the turn ends");

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_guard_note_template(has_tags: bool) {
    if STATE.is_on(Device::Host) && !has_tags {
        STATE.decline(NO_TAG);
    }
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_guard_note_backend_sampling() {
    static SAID: Once = Once::new();
    SAID.call_once(|| {
        STATE.log("a reply that may reason is sampled on the host; LLAMA_REASONING_GUARD=0 keeps backend sampling")
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_guard_new(
    prompt: *const c_char,
    tags: *const *const c_char,
    tag_count: usize,
    closing: *const Token,
    closing_count: usize,
) -> Option<Box<Guard>> {
    // SAFETY: the header passes terminated strings, the start tag first, and vectors with their sizes.
    let (prompt, tags, closing) = unsafe {
        let tags: Vec<_> = slice(tags, tag_count).iter().map(|tag| CStr::from_ptr(*tag).to_bytes().to_vec()).collect();
        (CStr::from_ptr(prompt), tags, slice(closing, closing_count))
    };
    let (start, ends) = tags.split_first().filter(|_| STATE.is_on(Device::Host))?;
    // Tokenizing a tag can put a space before it.
    let ends = ends.iter().map(|end| end.trim_ascii().to_vec()).filter(|end| !end.is_empty());
    let guard = Guard::new(start.trim_ascii(), ends.collect(), closing.to_vec(), prompt.to_bytes());
    if guard.is_none() {
        STATE.decline(Decline::routine("closed_by_prompt"));
    }
    guard.map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_guard_clone(guard: &Guard) -> Box<Guard> {
    Box::new(guard.clone())
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_guard_rewind(guard: &mut Guard, earlier: &Guard) {
    guard.rewind_to(earlier);
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_guard_free(_: Option<Box<Guard>>) {}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_guard_is_closing(guard: &Guard) -> bool {
    guard.is_closing()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_guard_bars_end_of_turn(guard: &Guard) -> bool {
    guard.bars_end_of_turn()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_guard_steer(guard: &mut Guard, sampled: Token, ends_turn: bool, under_grammar: bool) -> Token {
    if ends_turn && guard.is_inside() && under_grammar {
        STATE.decline(GRAMMAR);
    }
    guard.steer(sampled, ends_turn && !under_grammar)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_guard_accept(guard: &mut Guard, token: Token, text: *const c_char, size: usize) {
    // SAFETY: the header passes a string with its size.
    if guard.accept(token, unsafe { slice(text.cast(), size) }) == Event::Fired {
        STATE.ran();
        STATE.log("the turn would end inside the reasoning block, emitting the end tag");
    }
}
