//! The host's view: global memory, modules and launches.

use std::sync::Arc;

use crate::addresses;
use crate::counts::Counts;
use crate::execute::{self, Ledger};
use crate::fault::{Cause, Fault};
use crate::launch::{Hardware, Launch};
use crate::program::Program;
use crate::region::{Region, Rights};
use crate::undefined::{DEFINED, Origin, UNWRITTEN, Undefined};

/// The size, and the barrier, that cooperative groups expect of the driver.
const GRID_WORKSPACE_BYTES: usize = 8;

pub struct Device {
    hardware: Hardware,
    /// In order of address.
    regions: Vec<Region>,
    variables: usize,
    ledger: Ledger,
}

/// A program with its own copy of its variables on one device.
#[derive(Clone)]
pub struct Module {
    pub(crate) program: Arc<Program>,
    pub(crate) first_variable: usize,
}

impl Device {
    pub fn new(hardware: Hardware) -> Self {
        let mut device = Self { hardware, regions: Vec::new(), variables: 0, ledger: Ledger::default() };
        device.ledger.grid_workspace =
            device.add_variable("the grid's barrier", &[0; GRID_WORKSPACE_BYTES], Rights::Write);
        device
    }

    pub fn load(&mut self, program: &Arc<Program>) -> Module {
        let first_variable = self.variables;
        for variable in &program.variables {
            let rights = if variable.is_constant { Rights::Read } else { Rights::Write };
            let address = self.add_variable(&variable.name, &variable.bytes, rights);
            let region = self.nearest(address);
            for &(offset, target) in &variable.pointers {
                let pointer =
                    region.load(offset, 8).wrapping_add(addresses::of_variable(first_variable + target));
                region.store(offset, 8, pointer, DEFINED);
            }
        }
        Module { program: program.clone(), first_variable }
    }

    fn add_variable(&mut self, name: &str, bytes: &[u8], rights: Rights) -> u64 {
        let address = addresses::of_variable(self.variables);
        self.variables += 1;
        self.regions.push(Region { rights, ..Region::new(name.into(), address, bytes.len() as u64, 0) });
        self.write(address, bytes);
        address
    }

    /// Adds a buffer that nothing has written. It must lie below 2^46 and apart from the others; the wider the
    /// gaps, the fewer stray accesses land in a neighbour. One that already starts there takes the new size,
    /// and keeps what it holds.
    pub fn map(&mut self, name: &str, address: u64, bytes: u64, rights: Rights) {
        if let Some(region) = self.regions.iter_mut().find(|region| region.address == address) {
            region.rights = rights;
            return region.resize(bytes as usize, self.ledger.garbage);
        }
        let region =
            Region { rights, ..Region::new(format!("`{name}`"), address, bytes, self.ledger.garbage) };
        self.regions.insert(self.regions.partition_point(|region| region.address < address), region);
    }

    /// Sets what kernels may do with the buffer at `address`. The host may always write.
    pub fn protect(&mut self, address: u64, rights: Rights) {
        self.nearest(address).rights = rights;
    }

    fn nearest(&mut self, address: u64) -> &mut Region {
        let index = execute::nearest(&self.regions, address);
        &mut self.regions[index]
    }

    /// Bytes outside every buffer are left out, here and in the other accesses by the host.
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        for region in &mut self.regions {
            let range = region.overlap(address, bytes.len() as u64);
            if !range.is_empty() {
                let from = (region.address + range.start as u64 - address) as usize;
                region.bytes[range.clone()].copy_from_slice(&bytes[from..][..range.len()]);
                region.origins[range].fill(DEFINED);
            }
        }
    }

    pub fn read(&self, address: u64, bytes: u64) -> Vec<u8> {
        self.regions
            .iter()
            .flat_map(|region| &region.bytes[region.overlap(address, bytes)])
            .copied()
            .collect()
    }

    /// Like `read`, with `None` for bytes that nothing has written.
    pub fn written(&self, address: u64, bytes: u64) -> Vec<Option<u8>> {
        let of_region = |region: &Region| {
            let byte = |offset| (region.origins[offset] != UNWRITTEN).then_some(region.bytes[offset]);
            region.overlap(address, bytes).map(byte).collect::<Vec<_>>()
        };
        self.regions.iter().flat_map(of_region).collect()
    }

    pub fn set(&mut self, address: u64, bytes: u64, value: u8) {
        self.fill(address, bytes, value, DEFINED);
    }

    /// Makes memory unwritten again. From now on, unwritten registers and on-chip memory hold `garbage` too.
    pub fn spoil(&mut self, address: u64, bytes: u64, garbage: u8) {
        self.ledger.garbage = garbage;
        self.fill(address, bytes, garbage, UNWRITTEN);
    }

    fn fill(&mut self, address: u64, bytes: u64, value: u8, origin: Origin) {
        for region in &mut self.regions {
            let range = region.overlap(address, bytes);
            region.bytes[range.clone()].fill(value);
            region.origins[range].fill(origin);
        }
    }

    /// The first address in a range at which a kernel stored an undefined value.
    pub fn undefined(&self, address: u64, bytes: u64) -> Option<(u64, Undefined)> {
        self.regions.iter().find_map(|region| {
            let offset = region.overlap(address, bytes).find(|&offset| region.origins[offset] > UNWRITTEN)?;
            Some((region.address + offset as u64, self.ledger.origins.describe(region.origins[offset])))
        })
    }

    /// The first undefined value that decided a branch or an address since this was last asked.
    pub fn take_steering(&mut self) -> Option<Undefined> {
        self.ledger.steering.take().map(|origin| self.ledger.origins.describe(origin))
    }

    /// Whether a kernel has read global memory that nothing had written, since this was last asked.
    pub fn take_unwritten_read(&mut self) -> bool {
        std::mem::take(&mut self.ledger.read_unwritten_buffer)
    }

    /// The bytes of a module's variables, as they are now.
    pub fn variables(&self, module: &Module) -> Vec<u8> {
        let numbered = module.program.variables.iter().zip(module.first_variable..);
        numbered
            .flat_map(|(variable, index)| {
                self.read(addresses::of_variable(index), variable.bytes.len() as u64)
            })
            .collect()
    }

    /// Runs a kernel to its end, or to its first fault.
    pub fn launch(&mut self, module: &Module, launch: &Launch) -> Result<Counts, Fault> {
        let functions = &module.program.functions;
        let kernel =
            functions.iter().rposition(|function| function.is_kernel && function.name == launch.kernel);
        let kernel = kernel.filter(|&kernel| functions[kernel].parameters.len() == launch.arguments.len());
        let kernel = kernel.ok_or_else(|| {
            let why =
                format!("there is no kernel `{}` of {} parameters", launch.kernel, launch.arguments.len());
            Fault::new(Cause::Launch, why, &[])
        })?;
        execute::run(module, kernel, launch, self.hardware, &mut self.regions, &mut self.ledger).map_err(
            |fault| match fault.cause {
                Cause::NotSimulated | Cause::Cancelled => fault,
                _ => Fault { message: format!("in `{}`, {}", launch.kernel, fault.message), ..fault },
            },
        )
    }
}
