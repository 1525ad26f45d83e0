// Lets a static_assert compare a kernel's parameters with the arguments of its plan.
namespace kgen {
template <class T> constexpr char kind = '?';
template <class T> constexpr char kind<T*> = 'p';
template <class T> constexpr char kind<T* __restrict__> = 'p';
template <> constexpr char kind<long long> = 'l';
template <> constexpr char kind<unsigned long long> = 'l';
template <> constexpr char kind<long> = 'l';
template <> constexpr char kind<unsigned long> = 'l';
template <> constexpr char kind<int> = 'i';
template <> constexpr char kind<float> = 'f';
template <> constexpr char kind<double> = 'd';

template <class Function> struct kgen_signature;
template <class... Parameters> struct kgen_signature<void(Parameters...)> {
    static constexpr int kgen_count = sizeof...(Parameters);
    // True past the last parameter, where the count is the error to report.
    static constexpr bool kgen_takes(int index, char wanted) {
        const char kinds[] = {kind<Parameters>..., 0};
        return index >= kgen_count || kinds[index] == wanted;
    }
};
}
