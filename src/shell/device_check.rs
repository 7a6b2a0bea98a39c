use super::Shell;
use crate::script::Failure;
pub fn check_device(_: &mut Shell) -> Result<(), Failure> {
    Ok(())
}
