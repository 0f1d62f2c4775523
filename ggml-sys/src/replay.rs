//! Runs given batches of two sequences in a fresh context, and can show what each op computed.

use std::ffi::{CStr, c_char, c_void};

use crate::Model;
use crate::generated::types::*;

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub token: llama_token,
    pub position: i32,
    /// 0 or 1.
    pub sequence: i32,
}

/// One row of floats that an op wrote.
pub struct Row<'a> {
    pub op: &'a CStr,
    pub tensor: &'a CStr,
    pub values: &'a [f32],
}

type SeeRow<'a> = &'a mut dyn FnMut(Row<'_>);

/// `lf_watcher` in shim.c.
#[repr(C)]
struct Watcher {
    see_row: unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char, *const f32, i64),
    state: *mut c_void,
}

unsafe extern "C" fn see_row(state: *mut c_void, op: *const c_char, name: *const c_char, row: *const f32, count: i64) {
    // SAFETY: `Replay::run` gave the state, and the shim passes two C strings and a row in main memory.
    unsafe {
        let values = std::slice::from_raw_parts(row, count as usize);
        (*state.cast::<SeeRow<'_>>())(Row { op: CStr::from_ptr(op), tensor: CStr::from_ptr(name), values });
    }
}

type NewContext = unsafe extern "C" fn(*mut llama_model, u32, i32, ggml_type, *const Watcher) -> *mut llama_context;
type Decode = unsafe extern "C" fn(*mut llama_context, *const Entry, i32) -> i32;

pub struct Replay {
    pub batches: Vec<Vec<Entry>>,
    pub threads: usize,
    pub cache: ggml_type,
}

impl Replay {
    /// Gives `see_logits` those of each token of sequence 0. With `watch`, the ops run one by one.
    pub fn run(
        &self,
        model: &Model<'_>,
        mut see_logits: impl FnMut(&[f32]),
        mut watch: Option<SeeRow<'_>>,
    ) -> Result<(), String> {
        let (api, shim) = (&model.llama.api, &model.llama.shim);
        let watcher = watch.as_mut().map(|state| Watcher { see_row, state: std::ptr::from_mut(state).cast() });
        let watcher = watcher.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        let cells: usize = self.batches.iter().map(Vec::len).sum();
        // SAFETY: the types are those of shim.c, the watcher outlives the context, and each batch fits it.
        unsafe {
            let new_context = shim.get::<NewContext>(b"lf_new_shared_context").map_err(|error| error.to_string())?;
            let decode = shim.get::<Decode>(b"lf_decode_entries").map_err(|error| error.to_string())?;
            let context = new_context(model.raw, cells as u32, self.threads as i32, self.cache, watcher);
            if context.is_null() {
                return Err("llama.cpp cannot make a context with these options".to_owned());
            }
            let outcome = self.batches.iter().try_for_each(|batch| {
                match decode(context, batch.as_ptr(), batch.len() as i32) {
                    0 => {}
                    status => return Err(format!("llama_decode failed with status {status}")),
                }
                for (index, _) in (0..).zip(batch).filter(|(_, entry)| entry.sequence == 0) {
                    let logits =
                        api.llama_get_logits_ith(context, index).as_ref().ok_or("the model gives no logits")?;
                    see_logits(std::slice::from_raw_parts(logits, model.vocabulary_size()));
                }
                Ok(())
            });
            api.llama_free(context);
            outcome
        }
    }
}
