// The two ends of a state that is passed in pieces. Both throw on failure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace expert_cache {

struct byte_sink {
    // If it is empty, bytes are only counted.
    std::function<void(const void * bytes, size_t count)> take;

    uint64_t total = 0;

    void write(const void * bytes, size_t count) {
        if (take && count != 0) {
            take(bytes, count);
        }
        total += count;
    }

    template <typename number> void write_number(number value) { write(&value, sizeof(value)); }
};

struct byte_source {
    std::function<void(void * bytes, size_t count)> fill;

    void read(void * bytes, size_t count) const {
        if (count != 0) {
            fill(bytes, count);
        }
    }

    template <typename number> number read_number() const {
        number value = 0;
        read(&value, sizeof(value));
        return value;
    }

    void skip(uint64_t count) const {
        uint8_t unused[16384];
        while (count != 0) {
            const size_t piece = count < sizeof(unused) ? count : sizeof(unused);
            read(unused, piece);
            count -= piece;
        }
    }
};

}  // namespace expert_cache
