//! A build's libllama, loaded at run time, behind a safe interface.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;

use libloading::Library;

use crate::generated::llama::LlamaApi;
use crate::generated::types::*;

/// C source that must be compiled against the build's headers and linked to its libllama.
pub const SHIM_SOURCE: &str = include_str!("shim.c");

type Result<T> = std::result::Result<T, String>;

type NewContext = unsafe extern "C" fn(*mut llama_model, u32, u32, i32, bool, ggml_type) -> *mut llama_context;

/// The libraries stay loaded until the process ends, since ggml's threads may outlive this value.
pub struct Llama {
    pub(crate) api: ManuallyDrop<LlamaApi>,
    pub(crate) shim: ManuallyDrop<Library>,
    load_model: unsafe extern "C" fn(*const c_char, i32, *const [*const c_char; 2], usize) -> *mut llama_model,
    load_vocabulary: unsafe extern "C" fn(*const c_char) -> *mut llama_model,
    new_context: NewContext,
    new_noise_context: NewContext,
    decode: unsafe extern "C" fn(*mut llama_context, *const llama_token, i32, i32) -> i32,
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes()).map_err(|error| error.to_string())
}

/// A log callback that prints only errors.
///
/// # Safety
/// `text` is a terminated string.
pub unsafe extern "C" fn log_errors(level: ggml_log_level, text: *const c_char, _: *mut c_void) {
    if level == GGML_LOG_LEVEL_ERROR {
        // SAFETY: ggml passes a terminated string.
        eprint!("{}", unsafe { CStr::from_ptr(text) }.to_string_lossy());
    }
}

impl Llama {
    /// # Safety
    /// `bin` holds a llama.cpp build, and `shim` is [`SHIM_SOURCE`] compiled for it.
    pub unsafe fn load(bin: &Path, shim: &Path) -> Result<Self> {
        let cannot_load = |error: libloading::Error| {
            // On Windows the error names only the call, and its source has the cause.
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            format!("cannot load libllama from {}: {cause}", bin.display())
        };
        // SAFETY: the caller vouches for both libraries, and the types are those of the headers and of shim.c.
        unsafe {
            let api =
                ManuallyDrop::new(LlamaApi::new(bin.join(libloading::library_filename("llama"))).map_err(cannot_load)?);
            let shim = ManuallyDrop::new(Library::new(shim).map_err(cannot_load)?);
            api.llama_log_set(Some(log_errors), std::ptr::null_mut());
            let load_backends = shim.get::<unsafe extern "C" fn(*const c_char)>(b"lf_load_backends");
            load_backends.map_err(cannot_load)?(c_path(bin)?.as_ptr());
            api.llama_backend_init();
            Ok(Self {
                api,
                load_model: *shim.get(b"lf_load_model").map_err(cannot_load)?,
                load_vocabulary: *shim.get(b"lf_load_vocabulary").map_err(cannot_load)?,
                new_context: *shim.get(b"lf_new_context").map_err(cannot_load)?,
                new_noise_context: *shim.get(b"lf_new_noise_context").map_err(cannot_load)?,
                decode: *shim.get(b"lf_decode").map_err(cannot_load)?,
                shim,
            })
        }
    }

    pub fn model(&self, path: &Path, gpu_layers: i32) -> Result<Model<'_>> {
        self.placed_model(path, gpu_layers, &[])
    }

    /// Each of `overrides` is a pattern for tensors' names, and the name of the type of buffer that those go in.
    pub fn placed_model(&self, path: &Path, gpu_layers: i32, overrides: &[[&str; 2]]) -> Result<Model<'_>> {
        // The model keeps pointers to the patterns.
        let leaked = |text: &str| CString::new(text).unwrap_or_default().into_raw().cast_const();
        let overrides: Vec<_> = overrides.iter().map(|pair| pair.map(leaked)).collect();
        // SAFETY: the strings are terminated, and the count is the list's.
        let raw = unsafe { (self.load_model)(c_path(path)?.as_ptr(), gpu_layers, overrides.as_ptr(), overrides.len()) };
        self.loaded(raw, path)
    }

    /// The number of tokens in `text`. It loads no weights, so it is quick for a model of any size.
    pub fn count_tokens(&self, path: &Path, text: &str) -> Result<usize> {
        // SAFETY: the path is terminated.
        let raw = unsafe { (self.load_vocabulary)(c_path(path)?.as_ptr()) };
        Ok(self.loaded(raw, path)?.tokenize(text)?.len())
    }

    fn loaded(&self, raw: *mut llama_model, path: &Path) -> Result<Model<'_>> {
        if raw.is_null() {
            return Err(format!("llama.cpp cannot load the model {}", path.display()));
        }
        Ok(Model { llama: self, raw })
    }
}

pub struct Model<'a> {
    pub(crate) llama: &'a Llama,
    pub(crate) raw: *mut llama_model,
}

#[derive(Debug, Clone, Copy)]
pub struct ContextOptions {
    pub cells: usize,
    pub batch: usize,
    pub threads: usize,
    pub flash_attention: bool,
    pub cache: ggml_type,
}

impl Model<'_> {
    pub fn vocabulary_size(&self) -> usize {
        // SAFETY: the model is alive.
        unsafe { self.llama.api.llama_vocab_n_tokens(self.llama.api.llama_model_get_vocab(self.raw)) as usize }
    }

    pub fn tokenize(&self, text: &str) -> Result<Vec<llama_token>> {
        self.tokens_of(text, true)
    }

    /// For text in the middle of a prompt, which gets no token for the prompt's start.
    pub fn tokenize_fragment(&self, text: &str) -> Result<Vec<llama_token>> {
        self.tokens_of(text, false)
    }

    fn tokens_of(&self, text: &str, is_whole: bool) -> Result<Vec<llama_token>> {
        let length = i32::try_from(text.len()).map_err(|_| "the text is too long to tokenize")?;
        // SAFETY: both lengths are those of the buffers.
        let write = |tokens: &mut [llama_token]| unsafe {
            let (api, capacity) = (&self.llama.api, tokens.len() as i32);
            let vocabulary = api.llama_model_get_vocab(self.raw);
            api.llama_tokenize(vocabulary, text.as_ptr().cast(), length, tokens.as_mut_ptr(), capacity, is_whole, false)
        };
        // A buffer that is too short gives the count, negated. There may be more tokens than bytes.
        let mut tokens = vec![0; write(&mut []).checked_neg().unwrap_or(0).max(0) as usize];
        let count = write(&mut tokens);
        tokens.truncate(usize::try_from(count).map_err(|_| "the model cannot tokenize the text")?);
        Ok(tokens)
    }

    pub fn context(&self, options: ContextOptions) -> Result<Context<'_>> {
        self.context_from(self.llama.new_context, options)
    }

    /// Saves a sequence of `options.cells` tokens whose keys and values are noise, in the time of one token.
    /// It is for a model on the CPU: a graph that is split among devices would run ops on stale inputs.
    pub fn save_noise(&self, options: ContextOptions, path: &Path) -> Result<()> {
        self.context_from(self.llama.new_noise_context, options)?.save(path)
    }

    fn context_from(&self, new_context: NewContext, options: ContextOptions) -> Result<Context<'_>> {
        let ContextOptions { cells, batch, threads, flash_attention, cache } = options;
        // SAFETY: the model is alive, and outlives the context.
        let raw = unsafe { new_context(self.raw, cells as u32, batch as u32, threads as i32, flash_attention, cache) };
        if raw.is_null() {
            return Err("llama.cpp cannot make a context with these options".to_owned());
        }
        Ok(Context { model: self, raw, batch })
    }
}

impl Drop for Model<'_> {
    fn drop(&mut self) {
        // SAFETY: its contexts borrow the model, so they are gone.
        unsafe { self.llama.api.llama_model_free(self.raw) }
    }
}

/// One sequence.
pub struct Context<'a> {
    model: &'a Model<'a>,
    raw: *mut llama_context,
    batch: usize,
}

impl Context<'_> {
    /// Continues the sequence with one batch, and gives the logits of its last `outputs` tokens.
    pub fn decode(&mut self, tokens: &[llama_token], outputs: usize) -> Result<Vec<&[f32]>> {
        assert!(outputs <= tokens.len() && tokens.len() <= self.batch, "the batch does not fit");
        let llama = self.model.llama;
        // SAFETY: the counts fit the batch, and a row of logits lives until the next call, which the borrow bars.
        unsafe {
            match (llama.decode)(self.raw, tokens.as_ptr(), tokens.len() as i32, outputs as i32) {
                0 => {}
                status => return Err(format!("llama_decode failed with status {status}")),
            }
            let row = |index: usize| {
                let logits = llama.api.llama_get_logits_ith(self.raw, index as i32);
                (!logits.is_null()).then(|| std::slice::from_raw_parts(logits, self.model.vocabulary_size()))
            };
            (tokens.len() - outputs..tokens.len())
                .map(row)
                .collect::<Option<_>>()
                .ok_or("the model gives no logits".to_owned())
        }
    }

    pub fn clear(&mut self) {
        let api = &self.model.llama.api;
        // SAFETY: the context is alive.
        unsafe { api.llama_memory_clear(api.llama_get_memory(self.raw), false) }
    }

    pub fn save(&mut self, path: &Path) -> Result<()> {
        // SAFETY: no tokens are passed.
        let bytes = unsafe {
            self.model.llama.api.llama_state_seq_save_file(self.raw, c_path(path)?.as_ptr(), 0, [0].as_ptr(), 0)
        };
        if bytes == 0 { Err(format!("cannot save the cache to {}", path.display())) } else { Ok(()) }
    }

    /// Replaces the sequence with one that [`Self::save`] wrote.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        self.clear();
        // SAFETY: the file holds no tokens, and no space for any is claimed.
        let bytes = unsafe {
            self.model.llama.api.llama_state_seq_load_file(
                self.raw,
                c_path(path)?.as_ptr(),
                0,
                [0].as_mut_ptr(),
                0,
                &mut 0,
            )
        };
        if bytes == 0 { Err(format!("cannot restore the cache from {}", path.display())) } else { Ok(()) }
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the context.
        unsafe { self.model.llama.api.llama_free(self.raw) }
    }
}
