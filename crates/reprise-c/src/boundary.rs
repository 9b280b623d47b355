//! Pointers from C, and memory for C. Only a C caller can make these types, on the header's terms.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use reprise_surface::bindings::{Error, ErrorKind, Keys, Result};
use serde_json::Value;

unsafe extern "C" {
    safe fn malloc(bytes: usize) -> *mut c_void;
    fn free(memory: *mut c_void);
}

/// Refuses a null pointer by the name that it has in the header.
pub fn required<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid(format!("`{name}` must not be NULL")))
}

/// Null, or a string that ends with NUL and lasts for the call.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn get(&self, name: &str) -> Result<&str> {
        let start = required(name, Some(self.0).filter(|start| !start.is_null()))?;
        // SAFETY: it is not null, and the caller ends it with NUL.
        let text = unsafe { CStr::from_ptr(start) }.to_str();
        text.map_err(|cause| Error::invalid(format!("`{name}` must be UTF-8, but has an {cause}")))
    }

    pub fn optional(&self, name: &str) -> Result<Option<&str>> {
        (!self.0.is_null()).then(|| self.get(name)).transpose()
    }

    /// Reads it as JSON. Null has no keys.
    pub fn options<T>(&self, name: &str, read: impl FnOnce(&mut Keys) -> Result<T>) -> Result<T> {
        if self.0.is_null() {
            return Keys::read(Value::Null, read);
        }
        let json = Keys::parse(self.get(name)?)
            .map_err(|cause| Error::invalid(format!("`{name}` is not JSON: {cause}")))?;
        Keys::read(json, read)
    }
}

/// Null, or the start of an array whose length is another argument.
#[repr(transparent)]
pub struct Array<T>(*mut T);

impl<T: Copy> Array<T> {
    /// # Safety
    /// `count` must be the length that came with it.
    pub unsafe fn get(&self, name: &str, count: usize) -> Result<&[T]> {
        if count == 0 {
            return Ok(&[]);
        }
        // SAFETY: it is not null, and the caller has so many values there.
        Ok(unsafe { std::slice::from_raw_parts(self.start(name)?, count) })
    }

    /// # Safety
    /// It must be writable, and as long as `values`.
    pub unsafe fn fill(&self, values: &[T]) {
        // SAFETY: as above, and the caller's memory is not ours.
        unsafe { self.0.copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }

    pub fn start(&self, name: &str) -> Result<*mut T> {
        required(name, Some(self.0).filter(|start| !start.is_null()))
    }
}

/// Null, or a place for a result, which may hold anything before.
#[repr(transparent)]
pub struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<'a, T: Default> Out<'a, T> {
    /// Empties the place. Call it before anything can fail.
    pub fn cleared(self) -> Option<&'a mut T> {
        self.0.map(|place| place.write(T::default()))
    }
}

/// Copies values, and a zero after them, to memory that `reprise_free` takes back.
pub fn export<T: Copy + Default>(values: &[T]) -> Result<*mut T> {
    let start = malloc(size_of_val(values) + size_of::<T>()).cast::<T>();
    if start.is_null() {
        return Err(Error::new(ErrorKind::Device, "there is no memory for the result; free some"));
    }
    // SAFETY: the memory is new, aligned for any number, and has room for one value more.
    unsafe {
        start.copy_from_nonoverlapping(values.as_ptr(), values.len());
        start.add(values.len()).write(T::default());
    }
    Ok(start)
}

pub fn export_json(json: &Value) -> Result<*mut u8> {
    export(json.to_string().as_bytes())
}

/// Gives the tokens that `make` makes through the two outputs `tokens` and `count`.
pub fn export_tokens(
    tokens: Out<*mut u32>,
    count: Out<usize>,
    make: impl FnOnce() -> Result<Vec<u32>>,
) -> Result<()> {
    let (tokens, count) = (tokens.cleared(), count.cleared());
    let (tokens, count) = (required("tokens", tokens)?, required("count", count)?);
    let made = make()?;
    (*tokens, *count) = (export(&made)?, made.len());
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn reprise_free(output: *mut c_void) {
    // SAFETY: it is null or came from `export`, and the caller frees it once.
    unsafe { free(output) }
}
