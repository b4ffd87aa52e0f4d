# src/info is a program, so it takes none of the flags that library.mk gives the rest of src.
$(BUILD)/obj/src/info/%.o: EXTRA_FLAGS =
