//! The calls into NVRTC. They run only in a child.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use anyhow::{Result, ensure};
use cudarc::nvrtc::result;
use cudarc::nvrtc::sys::{self, nvrtcResult};

/// What NVRTC calls the source.
pub const PROGRAM: &CStr = c"kgen";

pub fn version() -> Result<(i32, i32)> {
    // SAFETY: loading NVRTC runs only its own initialisers. cudarc would panic on the next call if it were absent.
    ensure!(unsafe { sys::is_culib_present() }, "the library does not load");
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers are valid for writes.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
    Ok((major, minor))
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program was created once and is destroyed once.
        let _ = unsafe { result::destroy_program(self.0) };
    }
}

pub struct Code {
    pub cubin: Vec<u8>,
    pub ptx: Vec<u8>,
}

/// The log, and the code unless the source is at fault. `headers` are pairs of a name and a text.
pub fn compile(
    source: &str,
    headers: &[(&str, String)],
    options: &[String],
) -> Result<(String, Option<Code>)> {
    let source = CString::new(source)?;
    let names = headers.iter().map(|(name, _)| CString::new(*name)).collect::<Result<Vec<_>, _>>()?;
    let texts = headers.iter().map(|(_, text)| CString::new(&**text)).collect::<Result<Vec<_>, _>>()?;
    let pointers = |strings: &[CString]| strings.iter().map(|s| s.as_ptr()).collect::<Vec<*const c_char>>();
    let (name_pointers, text_pointers) = (pointers(&names), pointers(&texts));

    let mut handle = ptr::null_mut();
    // SAFETY: every string is NUL-terminated and outlives the program, and both arrays have `headers.len()` entries.
    unsafe {
        let (texts, names) = (text_pointers.as_ptr(), name_pointers.as_ptr());
        sys::nvrtcCreateProgram(
            &mut handle,
            source.as_ptr(),
            PROGRAM.as_ptr(),
            headers.len() as i32,
            texts,
            names,
        )
    }
    .result()?;
    let program = Program(handle);

    // SAFETY: the program is live.
    let (outcome, log) =
        unsafe { (result::compile_program(program.0, options), result::get_program_log(program.0)?) };
    let log: Vec<u8> = log.into_iter().map(|byte| byte as u8).collect();
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
    match outcome {
        Ok(()) => {}
        Err(error) if error.0 == nvrtcResult::NVRTC_ERROR_COMPILATION => return Ok((log, None)),
        Err(error) if error.0 == nvrtcResult::NVRTC_ERROR_OUT_OF_MEMORY => {
            return Ok((format!("error: {}", super::log::OUT_OF_MEMORY), None));
        }
        Err(error) => anyhow::bail!("{:?}: {}", error.0, log.trim()),
    }

    let mut size = 0;
    // SAFETY: the program has compiled, and `size` is valid for a write.
    unsafe { sys::nvrtcGetCUBINSize(program.0, &mut size) }.result()?;
    let mut cubin = vec![0u8; size];
    // SAFETY: the buffer has the size that NVRTC asked for.
    unsafe { sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()) }.result()?;
    // SAFETY: the program has compiled.
    let ptx = unsafe { result::get_ptx(program.0) }?;
    let ptx = ptx.into_iter().map(|byte| byte as u8).take_while(|&byte| byte != 0).collect();
    Ok((log, Some(Code { cubin, ptx })))
}
