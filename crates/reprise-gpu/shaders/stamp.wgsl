// Ends a submission. It writes its serial number only if the one before has, and if the step's tables have arrived.

@compute @workgroup_size(1)
fn main() {
    if arena[p.at] == p.previous && inputs[0] == p.of_inputs {
        arena[p.at] = p.serial;
    }
}
