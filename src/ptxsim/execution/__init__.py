"""Which threads run next: the code of a kernel, one launch of it, and its resident blocks."""
