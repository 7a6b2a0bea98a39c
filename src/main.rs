fn main() {
    tensorsh::main()
}
