// One Adam step on one stored parameter, through its activation, for any number type T (see scalar.h).
#pragma once

#include "types.h"

namespace xct {

struct Adam {
    const float* rates;  // one a row, with the first moment's bias correction; then the second moment's
    float beta1, beta2, low, high;  // scales lie between `low` and `high`

    static constexpr int FIRST_SCALE = 3, LAST_SCALE = 5, DENSITY = 10;

    template <class T>
    XCT_FN static T sigmoid(T raw) { return 1.f / (1.f + pow2(-LOG2E * raw)); }

    // log(1 + t) = 2 atanh(t / (2 + t)), whose series is short for t up to 1.
    template <class T>
    XCT_FN static T softplus(T raw) {
        const T t = pow2(LOG2E * lesser(raw, -raw)), z = t / (2.f + t);
        T series{};
        for (int n = 13; n > 0; n -= 2) series = series * z * z + 2.f / n;
        return greater(raw, T{}) + z * series;
    }

    // Returns the new activated value. `gradient` is in the activated value.
    template <class T>
    XCT_FN T step(int row, T gradient, T& raw, T& mean, T& square) const {
        const bool is_scale = row >= FIRST_SCALE && row <= LAST_SCALE;
        if (is_scale) {
            const T s = sigmoid(raw);
            gradient *= (high - low) * s * (1.f - s);
        }
        if (row == DENSITY) gradient *= sigmoid(raw);
        mean = beta1 * mean + (1 - beta1) * gradient;
        square = beta2 * square + (1 - beta2) * gradient * gradient;
        raw -= rates[row] * mean / (root(square * rates[PARAMETERS]) + 1e-15f);
        return is_scale ? low + (high - low) * sigmoid(raw) : row == DENSITY ? softplus(raw) : raw;
    }
};

}  // namespace xct
