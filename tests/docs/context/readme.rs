// sample README.md: fn main()
